#include "cli/request.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cli/entry.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/names.hpp"
#include "server/hosts/shell.hpp"

namespace upmi::cli {
namespace {

using Options = std::vector<Option>;

constexpr std::string_view start_about = R"(
Start a parallel job and serve PMI to its ranks. A job that can no longer get
through a barrier ends at once, with the rank to blame and that rank's status.
upmiexec is another name for this command. See upmi-start(1).)";

constexpr std::string_view broker_about = R"(
Find the other brokers through the launcher that started them all, form a tree,
and run this host's share of the job. With no program, report in and shut down.
See upmi-broker(1).)";

std::string assignment(const Given& given, std::string_view name, std::string_view value) {
  if (name.empty()) given.refuse("the name of a variable");
  return concat(name, '=', value);
}

// As under other launchers, a number that is not positive sets no limit.
std::optional<Duration> timeout_from_environment() {
  const Given given{"MPIEXEC_TIMEOUT", environment_variable("MPIEXEC_TIMEOUT").value_or("0")};
  if (parse_number<int>(given.value).value_or(1) <= 0) return std::nullopt;
  return given.positive_duration();
}

// Options of other launchers, which are refused with what to use instead.
Options foreign_options() {
  constexpr std::pair<std::string_view, std::string_view> replacements[] = {
      {"-N, -perhost", "--ppn"},
      {"-wd, --chdir", "-wdir"},
      {"-iface", "--interface"},
      {"-bootstrap", "--launcher"},
      {"-bootstrap-exec, -launcher-exec", "--ssh"},
      {"--output-filename, -outfile-pattern, -errfile-pattern", "--output-dir"},
      {"-disable-auto-cleanup", "--keep-going"},
      {"-genvlist, -envlist", "nothing: ranks get the whole environment"},
  };
  Options options;
  for (const auto& each : replacements) {
    options.push_back({each.first, "VALUE", "", [instead = each.second](const Given& given) {
                         throw UsageError(
                             concat(given.name, " is another launcher's option; use ", instead));
                       }});
  }
  return options;
}

// The options' actions refer to the parser's members, so it stays where it was made.
class Parser {
 public:
  Parser() = default;
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;

  Request start(Arguments arguments);
  Request broker(Arguments arguments);

 private:
  Options program_options();
  Options job_options();
  Options stream_options();
  Options verdict_options();
  Options host_options();
  Options tree_options();
  void export_variable(const Given& given);
  void add_hosts(const Given& given, bool is_file);
  void parse_programs(const Command& command, Arguments arguments);

  Request request_;
  JobSpec& spec_ = request_.spec;
  Program program_;  // The one whose options are being read.
  std::vector<std::string> common_environment_;
  bool quiet_ = false;
};

Options join(std::initializer_list<Options> groups) {
  Options all;
  for (const Options& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

Options Parser::program_options() {
  return {
      heading("For the program that follows"),
      {"-n, -np", "N", "Run N ranks (default: one for each slot).",
       [this](const Given& given) { program_.count = given.number(1, max_ranks); }},
      {"-wdir", "DIR", "Run them in this directory.",
       [this](const Given& given) { program_.directory = given.text(); }},
      {"-env", "NAME VALUE", "Set a variable for them.",
       [this](const Given& given) {
         program_.environment.push_back(assignment(given, given.value, given.second_value));
       }},
  };
}

Options Parser::job_options() {
  return {
      heading("For the whole job"),
      {"-genv", "NAME VALUE", "Set a variable for all ranks.",
       [this](const Given& given) {
         common_environment_.push_back(assignment(given, given.value, given.second_value));
       }},
      {"-x", "NAME[=VALUE]",
       "The same, or after a colon for one program. With no value, pass on the current one.",
       [this](const Given& given) { export_variable(given); }},
      {"--mca", "NAME VALUE", "Set a parameter of Open MPI for all ranks.",
       [this](const Given& given) {
         common_environment_.push_back("OMPI_MCA_" +
                                       assignment(given, given.value, given.second_value));
       }},
      {"--ppn, -npernode", "N", "Give each host N slots.",
       [this](const Given& given) { spec_.layout.ranks_per_host = given.number(1, max_ranks); }},
      {"--map-by", "ORDER", "block (default): fill each host in turn; node: one rank at a time.",
       [this](const Given& given) {
         constexpr MapBy orders[] = {MapBy::block, MapBy::block, MapBy::block, MapBy::node};
         spec_.layout.map_by = orders[given.choice({"block", "slot", "core", "node"})];
       }},
      {"--bind-to", "UNIT", "Bind each rank to a core, package or numa; or none (default).",
       [this](const Given& given) {
         constexpr Binding units[] = {Binding::core, Binding::package, Binding::package,
                                      Binding::numa, Binding::none};
         spec_.binding = units[given.choice({"core", "package", "socket", "numa", "none"})];
       }},
      {"--pmi", "KIND", "What ranks are offered: auto (default), pmi, pmix, both or none.",
       [this](const Given& given) {
         constexpr PmiOffer offers[] = {PmiOffer::automatic, PmiOffer::pmi, PmiOffer::pmix,
                                        PmiOffer::both, PmiOffer::none};
         spec_.pmi = offers[given.choice({"auto", "pmi", "pmix", "both", "none"})];
       }},
      {"--dry-run", "", "Print RANK HOST COMMAND for each rank; start none.",
       [this](const Given&) { request_.dry_run = true; }},
      {"--oversubscribe, --allow-run-as-root, -genvall, -envall", "",
       "Accepted and ignored, since upmi always does so.", [](const Given&) {}},
  };
}

Options Parser::stream_options() {
  return {
      heading("Input and output"),
      {"-l, --label, -prepend-rank, --tag-output", "", "Start each line with \"RANK: \".",
       [this](const Given&) { spec_.label = true; }},
      {"--output-dir", "DIR", "Send output to DIR/RANK.out and DIR/RANK.err.",
       [this](const Given& given) { spec_.output_directory = given.text(); }},
      {"--stdin", "RANK|none", "The rank that reads standard input (default: 0).",
       [this](const Given& given) {
         spec_.stdin_rank = parse_number<int>(given.value);
         if (given.value != "none" && spec_.stdin_rank.value_or(-1) < 0) {
           given.refuse("a rank or none");
         }
       }},
      {"--report", "FILE", "Write the verdict and each rank's fate as JSON.",
       [this](const Given& given) {
         spec_.report_path = given.value == "-" ? "/dev/stdout" : given.text();
       }},
      {"--notice-after", "TIME",
       "Name the ranks that hold up a barrier for this long (default: 10s).",
       [this](const Given& given) { spec_.rules.notice_after = given.positive_duration(); }},
      {"-q, --quiet", "", "Print no such notices.", [this](const Given&) { quiet_ = true; }},
      {"-v, --verbose", "", "Trace each rank's PMI traffic.",
       [this](const Given&) { spec_.trace = true; }},
  };
}

Options Parser::verdict_options() {
  return {
      heading("Ending the job (a TIME is like 500ms, 30s or 5m)"),
      {"--keep-going", "", "Let a rank fail unless another waits for it in PMI.",
       [this](const Given&) { spec_.rules.keep_going = true; }},
      {"--timeout", "TIME", "End the job after this long, with status 124.",
       [this](const Given& given) { spec_.rules.timeout = given.positive_duration(); }},
      {"--barrier-timeout", "TIME", "The same, once a barrier has been open this long.",
       [this](const Given& given) { spec_.rules.barrier_timeout = given.positive_duration(); }},
      {"--kill-after", "TIME",
       "Kill ranks this long after passing on a signal to end (default: 5s).",
       [this](const Given& given) { spec_.rules.kill_after = given.duration(); }},
  };
}

Options Parser::host_options() {
  return {
      heading("Hosts (default: the Slurm allocation, or else this host)"),
      {"-H, --hosts, -host", "LIST", "Run on these: a,b:4,node[01-16].",
       [this](const Given& given) { add_hosts(given, false); }},
      {"-f, --hostfile, -machinefile", "FILE", "Run on those in a Hydra, Open MPI or PBS file.",
       [this](const Given& given) { add_hosts(given, true); }},
      {"--launcher", "KIND", "How to reach them: local, ssh or slurm.",
       [this](const Given& given) {
         constexpr Launcher launchers[] = {Launcher::local, Launcher::ssh, Launcher::slurm};
         request_.launcher = launchers[given.choice({"local", "ssh", "slurm"})];
       }},
      {"--ssh", "COMMAND", "Log in with this instead of ssh.",
       [this](const Given& given) {
         auto words = split_shell_words(given.value);
         if (!words || words->empty()) given.refuse("a command, with every quote closed");
         request_.ssh_command = std::move(*words);
       }},
      {"--remote-upmi", "PATH", "Where upmi is on them (default: where it is here).",
       [this](const Given& given) { request_.remote_upmi = given.text(); }},
  };
}

Options Parser::tree_options() {
  return {
      heading("The brokers' tree"),
      {"--fanout", "N", "Give each broker up to N children (default: 16).",
       [this](const Given& given) { request_.tree.fanout = given.number(1, int{max_hosts}); }},
      {"--tcp", "", "Use TCP even if all brokers share a host.",
       [this](const Given&) { request_.tree.tcp = true; }},
      {"--interface", "NAME|CIDR", "Use TCP on this interface or network.",
       [this](const Given& given) { request_.tree.interface = given.text(); }},
      {"--host-timeout", "TIME", "A host that is silent this long is lost (default: 10s).",
       [this](const Given& given) { request_.tree.host_timeout = given.positive_duration(); }},
      {"--connect-timeout", "TIME", "The limit for each login, and for wire-up (default: 30s).",
       [this](const Given& given) { request_.tree.connect_timeout = given.positive_duration(); }},
  };
}

void Parser::export_variable(const Given& given) {
  std::string_view value = given.value;
  const std::string name{take_until(value, '=')};
  auto& variables = spec_.programs.empty() ? common_environment_ : program_.environment;
  if (name.empty() || name != given.value) {
    variables.push_back(assignment(given, name, value));
  } else if (const char* current = std::getenv(name.c_str())) {
    variables.push_back(assignment(given, name, current));
  }
}

void Parser::add_hosts(const Given& given, bool is_file) {
  // Other launchers would put just the next program there; pooling the hosts would misplace it.
  if (!spec_.programs.empty()) {
    throw UsageError(concat(given.name,
                            " applies to the whole job: name all hosts before the first program, "
                            "in rank order and with their slots (a:1,b:4)"));
  }
  request_.host_sources.push_back({std::string{given.name}, given.text(), is_file});
}

void Parser::parse_programs(const Command& command, Arguments arguments) {
  for (bool more = true; more;) {
    arguments = command.parse_until_operand(arguments);
    const bool verbatim = !arguments.empty() && arguments.front() == "--";
    if (verbatim) arguments = arguments.subspan(1);
    const auto end =
        verbatim ? arguments.end() : std::find(arguments.begin(), arguments.end(), ":");
    more = end != arguments.end();
    if (end == arguments.begin()) {
      if (more || !spec_.programs.empty()) throw UsageError("\":\" needs a program on each side");
      return;
    }
    program_.argv.assign(arguments.begin(), end);
    spec_.programs.push_back(std::exchange(program_, {}));
    if (more) arguments = {end + 1, arguments.end()};
  }
  for (Program& program : spec_.programs) {
    program.environment.insert(program.environment.begin(), common_environment_.begin(),
                               common_environment_.end());
  }
  if (quiet_) spec_.rules.notice_after.reset();
  if (!spec_.rules.timeout) spec_.rules.timeout = timeout_from_environment();
}

Request Parser::start(Arguments arguments) {
  const Options other{heading("Other"), {"--version", "", "Show the version.", [](const Given&) {
                                           throw HelpRequest{version_text()};
                                         }}};
  parse_programs(
      {"upmi start", "[OPTION...] PROGRAM [ARG...] [: [OPTION...] PROGRAM...]", start_about,
       join({program_options(), job_options(), stream_options(), verdict_options(), host_options(),
             tree_options(), foreign_options(), other})},
      arguments);
  if (spec_.programs.empty()) throw UsageError("no program to start; see upmi start --help");
  return std::move(request_);
}

Request Parser::broker(Arguments arguments) {
  Options unlisted = host_options();
  for (Option& option : unlisted) {
    option.help = {};
    option.apply = [](const Given& given) {
      throw UsageError(concat(given.name,
                              " is an option of upmi start; upmi broker runs wherever "
                              "its launcher puts it"));
    };
  }
  unlisted.push_back({"--placed", "", "", [this](const Given&) { request_.placed = true; }});
  parse_programs({"upmi broker", "[OPTION...] [PROGRAM [ARG...] [: ...]]", broker_about,
                  join({tree_options(),
                        program_options(),
                        job_options(),
                        stream_options(),
                        verdict_options(),
                        unlisted,
                        foreign_options(),
                        {heading("Other")}})},
                 arguments);
  if (spec_.programs.empty() && (program_.count != 0 || request_.dry_run)) {
    throw UsageError("no program to start; see upmi broker --help");
  }
  return std::move(request_);
}

}  // namespace

Request parse_start(Arguments arguments) { return Parser{}.start(arguments); }

Request parse_broker(Arguments arguments) { return Parser{}.broker(arguments); }

}  // namespace upmi::cli
