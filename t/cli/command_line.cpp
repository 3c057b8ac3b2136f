#include <unistd.h>

#include <string>
#include <vector>

#include "cli/destination.hpp"
#include "cli/request.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/job/codec.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace upmi::cli;
using namespace std::chrono_literals;
using Catch::Contains;
using Words = std::vector<std::string>;

namespace {

Request start(std::string_view line) { return parse_start(split(line, ' ')); }
Request broker(std::string_view line) { return parse_broker(split(line, ' ')); }

// Replaces the whole environment while it lives.
class Environment {
 public:
  explicit Environment(Words variables) : variables_(std::move(variables)) {
    variables_.emplace_back("RES_OPTIONS=attempts:0");  // No made-up name goes to a name server.
    for (std::string& variable : variables_) pointers_.push_back(variable.data());
    pointers_.push_back(nullptr);
    saved_ = std::exchange(environ, pointers_.data());
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() { environ = saved_; }

 private:
  Words variables_;
  std::vector<char*> pointers_;
  char** saved_;
};

std::string destination(std::string_view options, Words variables = {}) {
  const Environment environment{std::move(variables)};
  Request request = start(trim(concat(options, " app")));
  const Destination chosen = choose_destination(request);
  constexpr std::string_view launchers[] = {"local", "ssh", "slurm"};
  std::string text{chosen.needs_brokers ? launchers[static_cast<int>(chosen.cluster.launcher)]
                                        : "here"};
  for (const Host& host : chosen.cluster.hosts) {
    append(text, ' ', host.name == host_name() ? "self" : host.name, '*', host.slots);
  }
  return text;
}

// The first of two settings of a variable is the one that counts.
Words allocation(Words variables = {}) {
  variables.insert(variables.end(), {"SLURM_JOB_ID=7", "SLURM_JOB_NODELIST=n[1-2]",
                                     "SLURM_TASKS_PER_NODE=3,2", "SLURM_JOB_CPUS_PER_NODE=8(x2)"});
  return variables;
}

}  // namespace

TEST_CASE("an option may be spelled in any usual way") {
  for (const char* line : {"-n 4 app", "-np 4 app", "--np=4 app", "--n 4 app", "-n4 app",
                           "-n=4 app", "-n 9 -n 4 app", "-n 4 -- app"}) {
    CAPTURE(line);
    const Program program = start(line).spec.programs.at(0);
    CHECK(program.count == 4);
    CHECK(program.argv == Words{"app"});
  }
  CHECK(start("-bind-to socket app").spec.programs.at(0).wishes.cpus.unit == Unit::package);
}

TEST_CASE("options may follow operands where a command allows it") {
  int count = 0;
  const Command command{
      .name = "c",
      .options = {{"--count", "N", "Count.", [&](const Given& g) { count = g.number(0, 9); }}}};
  CHECK(command.parse(split("a --count 3 - -- --count", ' ')) == split("a - --count", ' '));
  CHECK(count == 3);
}

TEST_CASE("an unknown option is refused with the nearest match") {
  CHECK_THROWS_WITH(start("--lable app"), "unknown option \"--lable\"; did you mean --label?");
  CHECK_THROWS_WITH(start("--hots a app"), Contains("did you mean --hosts?"));
  CHECK_THROWS_WITH(start("--keep app"), Contains("did you mean --keep-going?"));
  CHECK_THROWS_WITH(start("--bind_to=core app"), Contains("did you mean --bind-to?"));
  CHECK_THROWS_WITH(start("--xyzzy a b app"), Contains("see upmi help options"));
  CHECK_THROWS_AS(start("--- app"), UsageError);
  CHECK_THROWS_AS(start("--=1 app"), UsageError);
}

TEST_CASE("another launcher's option is refused with its counterpart") {
  CHECK_THROWS_WITH(start("--ntasks 2 app"), "--ntasks is another launcher's option; use -n");
  CHECK_THROWS_WITH(broker("--cpus-per-task=2 app"), Contains("use --cpus-per-rank"));
}

TEST_CASE("a suggestion is never for an option that means something else") {
  for (const char* typed : {"-tmi", "-npernuma", "--nolabel", "--gpus-per-nod", "--out", "-k"}) {
    CAPTURE(typed);
    CHECK_THROWS_WITH(start(concat(typed, " 1 app")), Contains("see upmi help options"));
  }
}

TEST_CASE("under mpirun's name, -c is the number of ranks unless there is one") {
  const Program alone = parse_mpirun(split("-c 3 app", ' ')).spec.programs.at(0);
  CHECK((alone.count == 3 && !alone.wishes.any()));
  const Program both = parse_mpirun(split("-c 3 -n 2 app", ' ')).spec.programs.at(0);
  CHECK((both.count == 2 && both.wishes.cpus.count == 3));
}

TEST_CASE("MPIEXEC_TIMEOUT is the default time limit") {
  const auto limit = [](std::string_view value, std::string_view line = "app") {
    const Environment environment{{concat("MPIEXEC_TIMEOUT=", value)}};
    return start(line).spec.rules.timeout;
  };
  CHECK(limit("90") == Duration{90s});
  CHECK(limit("90", "--timeout=1s app") == Duration{1s});
  CHECK_FALSE(limit("-1"));
  CHECK_THROWS_WITH(limit("soon"), Contains("MPIEXEC_TIMEOUT needs a duration"));
}

TEST_CASE("a bad value is refused with what was wanted") {
  CHECK_THROWS_WITH(start("-n 0 app"), "-n needs a whole number from 1 to 16777216, not \"0\"");
  CHECK_THROWS_WITH(start("-n app"), Contains("not \"app\""));
  CHECK_THROWS_WITH(start("-n"), "-n must be followed by N");
  CHECK_THROWS_WITH(start("-env A"), "-env must be followed by NAME VALUE");
  CHECK_THROWS_WITH(start("-x =1 app"), Contains("name of a variable"));
  CHECK_THROWS_WITH(start("--label=no app"), "--label takes no value");
  CHECK_THROWS_WITH(start("--launcher=rsh app"),
                    Contains("local, ssh, slurm or flux, not \"rsh\""));
  CHECK_THROWS_WITH(start("--timeout=soon app"), Contains("500ms"));
  CHECK_THROWS_WITH(start("--timeout=0 app"), Contains("above zero"));
  CHECK_THROWS_WITH(start("--stdin=-1 app"), Contains("a rank, all or none"));
  CHECK_THROWS_WITH(start("--report= app"), Contains("needs a value"));
  CHECK_THROWS_WITH(start("--ssh='a app"), Contains("quote"));
}

TEST_CASE("what follows the program is its own") {
  const Request request = start("app -n 2 --help --");
  CHECK(request.spec.programs.at(0).argv == Words{"app", "-n", "2", "--help", "--"});
  CHECK(request.spec.programs.at(0).count == 0);
}

TEST_CASE("programs joined by a colon have their own count, directory and variables") {
  const Environment environment{{"KEPT=", "OTHER=1"}};
  const auto programs =
      start(
          "-n 1 -env A a=1 -genv A g -wdir d -x KEPT --mca m 1 a x : -x UNSET -x B=b=2 -env C=c b")
          .spec.programs;
  REQUIRE(programs.size() == 2);
  CHECK(programs[0].count == 1);
  CHECK(programs[0].argv == Words{"a", "x"});
  CHECK(programs[0].directory == "d");
  CHECK(programs[0].environment == Words{"A=g", "KEPT=", "OMPI_MCA_m=1", "A=a=1"});
  CHECK(programs[1].count == 0);
  CHECK(programs[1].directory.empty());
  CHECK(programs[1].environment == Words{"A=g", "KEPT=", "OMPI_MCA_m=1", "B=b=2", "C=c"});
}

TEST_CASE("after -- a colon is an argument") {
  CHECK(start("a : -- b : c").spec.programs.at(1).argv == Words{"b", ":", "c"});
  CHECK(start("-env A -- a : b").spec.programs.size() == 2);
}

TEST_CASE("a missing program is refused") {
  for (const char* line : {"", "-n 2", "--", ": a", "a :", "a : : b", "a : -n 2"}) {
    CAPTURE(line);
    CHECK_THROWS_WITH(start(line), Contains("program"));
  }
  CHECK(broker("--tcp").spec.programs.empty());
  CHECK_THROWS_WITH(broker("-n 2"), Contains("no program"));
}

TEST_CASE("start and broker fill in the same job") {
  const auto parse = GENERATE(&start, &broker);
  const Request request = parse(
      "--label -v --keep-going --timeout 1m --barrier-timeout 2 --kill-after 0 --stdin none "
      "--notice-after 3s --report r --output-dir o --pmi pmix --bind-to numa -ppn 5 --map-by node "
      "--fanout 2 --tcp --interface ib0 --host-timeout 4s --connect-timeout 500ms --dry-run "
      "--deadlock-timeout 5m --wait-timeout 1h --oversubscribe --allow-run-as-root app");
  JobSpec wanted{.rules = {true, false, 1min, 2s, 5min, 1h, std::nullopt, 3s, 1min, 0s},
                 .pmi = PmiOffer::pmix,
                 .output = {.label = "%r: ", .directory = "o"},
                 .trace = true,
                 .stdin_rank = std::nullopt,
                 .report_path = "r"};
  JobSpec spec = request.spec;
  wanted.rules.asks_deadlock_timeout = wanted.rules.asks_wait_timeout = true;
  CHECK((encode(spec.rules) == encode(wanted.rules)));
  CHECK((std::tie(spec.pmi, spec.trace, spec.stdin_rank) ==
         std::tie(wanted.pmi, wanted.trace, wanted.stdin_rank)));
  CHECK((encode(spec.output) == encode(wanted.output)));
  CHECK(spec.programs.at(0).wishes.cpus.unit == Unit::numa);
  CHECK(spec.report_path == wanted.report_path);
  CHECK(spec.layout.ranks_per_host == 5);
  CHECK(spec.layout.map_by == MapBy::node);
  const TreeOptions& tree = request.tree;
  CHECK((std::tie(tree.fanout, tree.tcp, tree.network.interface, tree.host_timeout,
                  tree.connect_timeout) == std::tuple(2, true, "ib0", 4s, 500ms)));
  CHECK(request.dry_run);
}

TEST_CASE("a time may be written as for sleep, timeout or Slurm") {
  const std::pair<const char*, Duration> times[] = {{"90", 90s},
                                                    {".5", 500ms},
                                                    {"1.5h", 90min},
                                                    {"1h30m", 90min},
                                                    {"10min", 10min},
                                                    {"2d", 48h},
                                                    {"1d2h3m4s5ms", 26h + 184005ms},
                                                    {"30:00", 30min},
                                                    {"01:00:00", 1h},
                                                    {"100:00:01", 100h + 1s},
                                                    {"1-12", 36h},
                                                    {"1-00:30", 24h + 30min},
                                                    {"1-00:00:07", 24h + 7s}};
  for (const auto& [text, time] : times) {
    CAPTURE(text);
    CHECK(parse_duration(text) == time);
  }
  for (const char* text :
       {"", ".", "h", "1h30", "30m1h", "1m1min", "-1", "1-", "1--1", "1:", ":1", "1:-1", "1:2:3:4",
        "1-2-3", "1.2.3", "1x", "1h:30", "40000d", "99999999999999999999"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_duration(text));
  }
}

TEST_CASE("--quiet silences the notices wherever it stands") {
  CHECK_FALSE(start("--quiet --notice-after 1s app").spec.rules.notice_after);
  CHECK_FALSE(start("--quiet app").spec.rules.deadlock_notice_after);
  CHECK(start("app").spec.rules.notice_after == Duration{10s});
}

TEST_CASE("host options are refused where they would mislead") {
  CHECK_THROWS_WITH(broker("--map-by seq app"), Contains("an option of upmi start"));
  CHECK_THROWS_WITH(broker("--hosts a app"), Contains("an option of upmi start"));
}

TEST_CASE("named hosts are reached by ssh, unless this is the only one") {
  CHECK(destination("") == "here self*0");
  CHECK(destination("-H a:2 -hosts b") == "ssh a*2 b*0");
  CHECK(destination("-H a", allocation()) == "ssh a*0");
  CHECK(destination(concat("-host ", host_name(), ":4")) == "here self*4");
  CHECK(destination("-H 127.0.0.1 --ssh=rsh") == "here 127.0.0.1*0");
  CHECK(destination("-H 127.0.0.1 --ssh=rsh --launcher=ssh") == "ssh 127.0.0.1*0");
  CHECK(destination("-H a,b --launcher=local") == "local a*0 b*0");
  CHECK_THROWS_WITH(destination("--launcher=ssh"), Contains("needs hosts"));
}

TEST_CASE("a job spreads over a Slurm allocation") {
  CHECK(destination("", allocation()) == "slurm n1*3 n2*2");
  CHECK(destination("", allocation({"SLURM_TASKS_PER_NODE="})) == "slurm n1*8 n2*8");
  CHECK_THROWS_WITH(destination("", allocation({"SLURM_HET_SIZE=2"})), Contains("heterogeneous"));
  CHECK(destination("--launcher=ssh", allocation()) == "ssh n1*3 n2*2");
  CHECK(destination("--launcher=local", allocation()) == "here self*0");
  CHECK(destination("--launcher=slurm -H n2:5", allocation()) == "slurm n2*5");
  CHECK_THROWS_WITH(destination("--launcher=slurm -H n3", allocation()), Contains("not in this"));
  CHECK_THROWS_WITH(destination("--launcher=slurm"), Contains("needs an allocation"));
}

TEST_CASE("it does not spread from inside a step or another launch") {
  const Words step = allocation({"SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=1"});
  CHECK(destination("", step) == "here self*0");
  CHECK(destination("--launcher=slurm", step) == "slurm n1*3 n2*2");
  CHECK(destination("", allocation({"PMI_RANK=0"})) == "here self*0");
  CHECK(destination("", allocation({"PMIX_RANK=0"})) == "here self*0");
}

TEST_CASE("salloc's interactive step is no step") {
  CHECK(destination("", allocation({"SLURM_STEP_ID=4294967290", "SLURM_STEP_NUM_TASKS=1"})) ==
        "slurm n1*3 n2*2");
}

TEST_CASE("an allocation of only this host needs no brokers") {
  const Words one{"SLURM_JOB_NODELIST=n1", "SLURM_TASKS_PER_NODE=6"};
  CHECK(destination("", allocation(one)) == "slurm n1*6");
  CHECK(destination("", allocation({one[0], one[1], "SLURMD_NODENAME=n1"})) == "here n1*6");
}

TEST_CASE("--kill-after keeps its default in Flux, even inside a scheduler that would kill") {
  const auto kill_after = [](Words variables) {
    const Environment environment{std::move(variables)};
    return start("app").spec.rules.kill_after;
  };
  CHECK_FALSE(kill_after({"PBS_JOBID=1"}).has_value());
  CHECK((kill_after({"PBS_JOBID=1", "FLUX_URI=local:///flux"}) == default_kill_after));
}
