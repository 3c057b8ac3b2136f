#include "cli/request.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cli/entry.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/names.hpp"
#include "server/hosts/shell.hpp"
#include "server/net/ports.hpp"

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

PortRange port_range(const Given& given) {
  const auto range = net::parse_port_range(given.value);
  if (!range) given.refuse("a range of ports such as 50000-50100");
  return *range;
}

// Sites with a firewall set one of these for Hydra.
PortRange ports_from_environment() {
  const char* name =
      first_set({"MPIEXEC_PORT_RANGE", "MPIEXEC_PORTRANGE", "MPIR_CVAR_CH3_PORT_RANGE",
                 "MPIR_PARAM_CH3_PORT_RANGE", "MPICH_PORT_RANGE", "I_MPI_PORT_RANGE"});
  if (name == nullptr) return {};
  return port_range({name, environment_variable(name).value_or("")});
}

// Hydra has these words, and numbers below 1, for a size that the user does not choose.
int universe_size(const Given& given) {
  const bool unchosen = given.value == "SYSTEM" || given.value == "INFINITE" ||
                        parse_number<int>(given.value).value_or(1) < 1;
  return unchosen ? 0 : given.number(1, max_ranks);
}

// Options of other launchers, which are refused with what to use instead.
Options foreign_options() {
  constexpr std::pair<std::string_view, std::string_view> replacements[] = {
      {"-N, -perhost", "--ppn"},
      {"-wd, --chdir", "-wdir"},
      {"-iface", "--interface"},
      {"--output-filename, -outfile-pattern, -errfile-pattern", "--output-dir"},
      {"-genvlist, -envlist", "nothing: ranks get the whole environment"},
  };
  Options options;
  for (const auto& each : replacements) {
    options.push_back({each.first, "VALUE", "", [instead = each.second](const Given& given) {
                         throw UsageError(
                             concat(given.name, " is another launcher's option; use ", instead));
                       }});
  }
  options.push_back(
      {"-disable-auto-cleanup, --with-ft, --enable-recovery", "", "", [](const Given& given) {
         throw UsageError(concat(given.name, " asks for ", no_fault_tolerance));
       }});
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
  void set_parameter(const Given& given, std::string_view prefix);
  void add_hosts(const Given& given, bool is_file);
  void parse_programs(const Command& command, Arguments arguments);
  Request finish();

  Request request_;
  JobSpec& spec_ = request_.spec;
  Program program_;  // The one whose options are being read.
  std::vector<std::string> common_environment_;
  bool quiet_ = false;
  std::optional<PortRange> ports_;
  std::optional<int> universe_;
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
       [this](const Given& given) { set_parameter(given, "OMPI_MCA_"); }},
      {"--prtemca", "NAME VALUE", "The same for Open MPI 5's runtime.",
       [this](const Given& given) { set_parameter(given, "PRTE_MCA_"); }},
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
      {"-usize", "N", "Set MPI_UNIVERSE_SIZE (default: the slots).",
       [this](const Given& given) { universe_ = universe_size(given); }},
      {"-memory-alloc-kinds", "KINDS", "Ask MPICH for these kinds of memory.",
       [this](const Given& given) {
         if (given.value.size() > 1000 || contains_any(given.value, {" ", "\n"})) {
           given.refuse("a list such as mpi,system,cuda:device");
         }
         spec_.memory_kinds = given.text();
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
      {"--grace", "TIME", "Send SIGTERM this long before any SIGKILL (default: none).",
       [this](const Given& given) { spec_.rules.grace = given.duration(); }},
  };
}

Options Parser::host_options() {
  return {
      heading("Hosts (default: the scheduler's allocation, or else this host)"),
      {"-H, --hosts, -host", "LIST", "Run on these: a,b:4,node[01-16].",
       [this](const Given& given) { add_hosts(given, false); }},
      {"-f, --hostfile, -machinefile", "FILE", "Run on those in a Hydra, Open MPI or PBS file.",
       [this](const Given& given) { add_hosts(given, true); }},
      {"--launcher, -bootstrap", "KIND", "How to reach them: local, ssh or slurm.",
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
      {"-bootstrap-exec, -launcher-exec", "COMMAND", "Use this where ssh would be used.",
       [this](const Given& given) {
         request_.ssh_agent = {std::string(given.name), given.text()};
       }},
      {"-bootstrap-exec-args", "OPTIONS", "Give ssh these options.",
       [this](const Given& given) {
         request_.ssh_options = {std::string(given.name), std::string(given.value)};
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
      {"--interface", "NAME|CIDR", "Use TCP on this interface or network, for MPI's own TCP too.",
       [this](const Given& given) {
         spec_.network.interface = given.text();
         const bool is_cidr = contains_any(given.value, {"/"});
         if (is_cidr && !net::is_network(given.value))
           given.refuse("a name, or a network such as 10.1.0.0/16");
       }},
      {"--port-range", "LOW-HIGH", "Listen only on these ports.",
       [this](const Given& given) { ports_ = port_range(given); }},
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

void Parser::set_parameter(const Given& given, std::string_view prefix) {
  common_environment_.push_back(concat(prefix, assignment(given, given.value, given.second_value)));
  const std::string_view name = given.value;
  const SshWords words{std::string(name), std::string(given.second_value)};
  if (name == "plm_rsh_args" || name == "plm_ssh_args") request_.ssh_options = words;
  if (name == "plm_rsh_agent" || name == "plm_ssh_agent" || name == "orte_rsh_agent") {
    request_.ssh_agent = words;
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
  constexpr const char* name = "MPIEXEC_UNIVERSE_SIZE";
  spec_.universe =
      universe_ ? *universe_ : universe_size({name, environment_variable(name).value_or("SYSTEM")});
}

Request Parser::finish() {
  // A placed broker is told its ports, whatever its login has set.
  if (!request_.placed) spec_.network.ports = ports_ ? *ports_ : ports_from_environment();
  request_.tree.network = spec_.network;
  return std::move(request_);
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
  return finish();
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
  return finish();
}

}  // namespace

Request parse_start(Arguments arguments) { return Parser{}.start(arguments); }

Request parse_broker(Arguments arguments) { return Parser{}.broker(arguments); }

}  // namespace upmi::cli
