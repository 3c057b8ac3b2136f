#include "cli/own_options.hpp"

#include <cstdlib>

#include "cli/spellings/placement.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/allocation.hpp"
#include "server/hosts/names.hpp"
#include "server/hosts/shell.hpp"
#include "server/net/ports.hpp"

namespace upmi::cli {
namespace {

// As under other launchers, a number that is not positive sets no limit.
std::optional<Duration> timeout_from_environment() {
  const char* name = first_set({"MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT"});
  if (name == nullptr) return std::nullopt;
  const Given given{name, environment_variable(name).value_or("")};
  if (parse_number<int>(given.value).value_or(1) <= 0) return std::nullopt;
  return given.positive_duration();
}

// A site may set a limit for all jobs, so a user needs a way to say that there is none.
std::optional<Duration> limit_or_off(const Given& given) {
  if (given.value == "off" || parse_duration(given.value) == Duration{}) return std::nullopt;
  if (!parse_duration(given.value)) given.refuse("a duration such as 30s or 5m, or off");
  return given.duration();
}

std::optional<Duration> limit_from_environment(const char* name) {
  return limit_or_off({name, trim(environment_variable(name).value_or("off"))});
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

std::optional<int> input_rank(const Given& given) {
  if (given.value == "none") return std::nullopt;
  if (given.value == "all") return every_rank;
  const int rank = parse_number<int>(given.value).value_or(-1);
  if (rank < 0) given.refuse("a rank, all or none");
  return rank;
}

void export_variable(Draft& draft, const Given& given) {
  std::string_view value = given.value;
  const std::string name{take_until(value, '=')};
  auto& variables =
      draft.segment.is_common ? draft.common_environment : draft.segment.program.environment;
  if (name.empty() || name != given.value) {
    variables.push_back(assignment(given, name, value));
  } else if (const char* current = std::getenv(name.c_str())) {
    variables.push_back(assignment(given, name, current));
  }
}

void add_hosts(Draft& draft, const Given& given, bool is_file) {
  draft.segment.hosts.push_back({std::string{given.name}, given.text(), is_file, draft.place});
}

void set_cpus(Draft& draft, const Given& given) {
  if (draft.as_mpirun && given.name == "-c") {
    draft.segment.short_c = given.number(1, max_ranks);
  } else {
    draft.set_cpus(given.number(1, most_cpus));
  }
}

void set_gpus(Draft& draft, const Given& given) {
  Asked& asked = draft.asked();
  asked.gpus = given.number(0, 1024);
  asked.gpus_in_order = false;
  asked.binds_for_gpus |= asked.gpus > 0;
}

}  // namespace

std::string assignment(const Given& given, std::string_view name, std::string_view value) {
  if (name.empty()) given.refuse("the name of a variable");
  return concat(name, '=', value);
}

OptionTable program_options(Draft& draft) {
  return {
      heading("For the program that follows"),
      {"-n, -np", "N", "Run N ranks (default: one for each slot).",
       [&](const Given& given) { draft.segment.program.count = given.number(1, max_ranks); }},
      {"-wdir", "DIR", "Run them in this directory.",
       [&](const Given& given) { draft.segment.program.directory = given.text(); }},
      {"-env", "NAME VALUE", "Set a variable for them.",
       [&](const Given& given) {
         draft.segment.program.environment.push_back(
             assignment(given, given.value, given.second_value));
       }},
  };
}

OptionTable job_options(Draft& draft) {
  return {
      heading("For the whole job"),
      {"-genv", "NAME VALUE", "Set a variable for all ranks.",
       [&](const Given& given) {
         draft.common_environment.push_back(assignment(given, given.value, given.second_value));
       }},
      {"-x", "NAME[=VALUE]",
       "The same, or after a colon for one program. With no value, pass on the current one.",
       [&](const Given& given) { export_variable(draft, given); }},
      {"--ppn", "N", "Give each host N slots.",
       [&](const Given& given) {
         draft.spec().layout.ranks_per_host = given.number(1, max_ranks);
       }},
      {"--map-by", "ORDER", "block (default): fill each host in turn; node: one rank at a time.",
       [&](const Given& given) { spellings::map_by(draft, given); }},
      {"--pmi", "KIND", "What ranks are offered: auto (default), pmi, pmix, both or none.",
       [&](const Given& given) {
         constexpr PmiOffer offers[] = {PmiOffer::automatic, PmiOffer::pmi, PmiOffer::pmix,
                                        PmiOffer::both, PmiOffer::none};
         draft.spec().pmi = offers[given.choice({"auto", "pmi", "pmix", "both", "none"})];
       }},
      {"--torch", "", "Set the variables that torchrun would.",
       [&](const Given&) { draft.spec().torch = true; }},
      {"-usize", "N", "Set MPI_UNIVERSE_SIZE (default: the slots).",
       [&](const Given& given) { draft.universe = universe_size(given); }},
      {"-memory-alloc-kinds", "KINDS", "Ask MPICH for these kinds of memory.",
       [&](const Given& given) {
         if (given.value.size() > 1000 || contains_any(given.value, {" ", "\n"})) {
           given.refuse("a list such as mpi,system,cuda:device");
         }
         draft.spec().memory_kinds = given.text();
       }},
      {"--dry-run", "", "Print RANK HOST COMMAND for each rank; start none.",
       [&](const Given&) { draft.request.dry_run = true; }},
  };
}

OptionTable placement_options(Draft& draft) {
  return {
      heading("Cores and GPUs (after a colon, for one program; see upmi-placement(7))"),
      {"-c, --cpus-per-rank", "N", "Bind each rank to N cores.",
       [&](const Given& given) { set_cpus(draft, given); }},
      {"--bind-to", "UNIT",
       "auto: equal shares of the host; hwthread, core, l2cache, l3cache, numa or package: one "
       "each; none (default).",
       [&](const Given& given) { spellings::bind_to(draft, given); }},
      {"--gpus-per-rank", "N", "Give each rank the N nearest GPUs, and hide the others.",
       [&](const Given& given) { set_gpus(draft, given); }},
      {"--near-gpus", "", "Bind each rank beside the GPU that has its local rank, and hide none.",
       [&](const Given&) { draft.asked().near_gpus = draft.asked().binds_for_gpus = true; }},
      {"--oversubscribe", "", "Let ranks share cores if there are too few.",
       [&](const Given&) { draft.asked().may_share = true; }},
      {"--report-bindings", "", "Show each rank's CPUs and GPUs.",
       [&](const Given&) { draft.spec().report_bindings = true; }},
  };
}

OptionTable stream_options(Draft& draft) {
  return {
      heading("Input and output"),
      {"-l, --label", "", "Start each line with \"RANK: \".",
       [&](const Given& given) {
         draft.labels = draft.as_mpirun && given.name == "-l" ? Format::hydra : Format::upmi;
       }},
      {"--output-dir", "DIR", "Send output to DIR/RANK.out and DIR/RANK.err.",
       [&](const Given& given) { draft.spec().output.directory = given.text(); }},
      {"--no-pty", "",
       "Give the ranks pipes, not pseudo-terminals: faster, but a crash loses buffered output.",
       [&](const Given&) { draft.spec().output.no_terminals = true; }},
      {"--stdin", "RANK|all|none", "The rank that reads standard input (default: 0).",
       [&](const Given& given) { draft.spec().stdin_rank = input_rank(given); }},
      {"--report", "FILE", "Write the verdict and each rank's fate as JSON.",
       [&](const Given& given) {
         draft.spec().report_path = given.value == "-" ? "/dev/stdout" : given.text();
       }},
      {"--notice-after", "TIME",
       "Name the ranks that hold up a barrier for this long (default: 10s).",
       [&](const Given& given) { draft.spec().rules.notice_after = given.positive_duration(); }},
      {"-q, --quiet", "", "Print no such notices, and keep no watch for deadlock.",
       [&](const Given&) { draft.quiet = true; }},
      {"-v, --verbose", "", "Trace each rank's PMI traffic.",
       [&](const Given&) { draft.spec().trace = true; }},
  };
}

OptionTable verdict_options(Draft& draft) {
  return {
      heading("Ending the job (a TIME is like 30s, 1h30m, 2d or 01:30:00)"),
      {"--keep-going", "", "Let a rank fail unless another waits for it in PMI.",
       [&](const Given&) { draft.spec().rules.keep_going = true; }},
      {"--exit-timeout", "TIME",
       "Wait at most this long for the other ranks after a failure that did not end the job, and "
       "for background jobs after a success.",
       [&](const Given& given) { draft.spec().rules.exit_timeout = given.duration(); }},
      {"--timeout", "TIME", "End the job after this long, with status 124.",
       [&](const Given& given) { draft.spec().rules.timeout = given.positive_duration(); }},
      {"--barrier-timeout", "TIME", "The same, once a barrier has been open this long.",
       [&](const Given& given) { draft.spec().rules.barrier_timeout = given.positive_duration(); }},
      {"--deadlock-timeout", "TIME|off",
       "The same, once all ranks have been stuck in MPI this long.",
       [&](const Given& given) { draft.deadlock_timeout = limit_or_off(given); }},
      {"--wait-timeout", "TIME|off", "The same, once any rank has been in one MPI call this long.",
       [&](const Given& given) { draft.wait_timeout = limit_or_off(given); }},
      {"--kill-after", "TIME",
       "Kill ranks this long after passing on a signal to end (default: 30s, or as long as the "
       "scheduler allows).",
       [&](const Given& given) { draft.kill_after = given.duration(); }},
      {"--grace", "TIME", "Send SIGTERM this long before any SIGKILL (default: none).",
       [&](const Given& given) { draft.spec().rules.grace = given.duration(); }},
  };
}

OptionTable host_options(Draft& draft) {
  return {
      heading("Hosts (default: the scheduler's allocation, or else this host)"),
      {"-H, --hosts, -host", "LIST",
       "Run on these: a,b:4,node[01-16]. Each program may have its own.",
       [&](const Given& given) { add_hosts(draft, given, false); }},
      {"-f, --hostfile", "FILE", "Run on those in a Hydra, Open MPI or PBS file.",
       [&](const Given& given) { add_hosts(draft, given, true); }},
      {"--launcher", "KIND", "How to reach them: local, ssh or slurm.",
       [&](const Given& given) {
         constexpr Launcher launchers[] = {Launcher::local, Launcher::ssh, Launcher::slurm};
         const Given own{given.name, spellings::launcher_name(given.value)};
         draft.request.launcher = launchers[own.choice({"local", "ssh", "slurm"})];
       }},
      {"--ssh", "COMMAND", "Log in with this instead of ssh.",
       [&](const Given& given) {
         auto words = split_shell_words(given.value);
         if (!words || words->empty()) given.refuse("a command, with every quote closed");
         draft.request.ssh_command = std::move(*words);
       }},
      {"--remote-upmi", "PATH", "Where upmi is on them (default: where it is here).",
       [&](const Given& given) { draft.request.remote_upmi = given.text(); }},
  };
}

OptionTable tree_options(Draft& draft) {
  return {
      heading("The brokers' tree"),
      {"--fanout", "N", "Give each broker up to N children (default: 16).",
       [&](const Given& given) { draft.request.tree.fanout = given.number(1, int{max_hosts}); }},
      {"--tcp", "", "Use TCP even if all brokers share a host.",
       [&](const Given&) { draft.request.tree.tcp = true; }},
      {"--interface", "NAME|CIDR", "Use TCP on this interface or network, for MPI's own TCP too.",
       [&](const Given& given) {
         draft.spec().network.interface = given.text();
         const bool is_cidr = contains_any(given.value, {"/"});
         if (is_cidr && !net::is_network(given.value))
           given.refuse("a name, or a network such as 10.1.0.0/16");
       }},
      {"--port-range", "LOW-HIGH", "Listen only on these ports.",
       [&](const Given& given) { draft.ports = port_range(given); }},
      {"--host-timeout", "TIME", "A host that is silent this long is lost (default: 5m).",
       [&](const Given& given) { draft.request.tree.host_timeout = given.positive_duration(); }},
      {"--connect-timeout", "TIME", "The limit for each login, and for wire-up (default: 30s).",
       [&](const Given& given) { draft.request.tree.connect_timeout = given.positive_duration(); }},
  };
}

void apply_defaults(Draft& draft) {
  JobSpec& spec = draft.spec();
  // A placed broker is told its ports, whatever its login has set.
  if (!draft.request.placed)
    spec.network.ports = draft.ports ? *draft.ports : ports_from_environment();
  draft.request.tree.network = spec.network;
  if (spec.programs.empty()) return;
  spec.rules.in_scheduler_job = scheduler_job_variable() != nullptr;
  if (draft.kill_after || spec.rules.in_scheduler_job) spec.rules.kill_after = draft.kill_after;
  if (!spec.exported && !draft.exports_all &&
      environment_variable("HYDRA_ENV").value_or("all") != "all")
    spec.exported.emplace();
  if (draft.quiet) spec.rules.notice_after = spec.rules.deadlock_notice_after = std::nullopt;
  spec.rules.deadlock_timeout = draft.deadlock_timeout
                                    ? *draft.deadlock_timeout
                                    : limit_from_environment("UPMI_DEADLOCK_TIMEOUT");
  spec.rules.wait_timeout =
      draft.wait_timeout ? *draft.wait_timeout : limit_from_environment("UPMI_WAIT_TIMEOUT");
  if (!spec.rules.timeout) spec.rules.timeout = timeout_from_environment();
  constexpr const char* name = "MPIEXEC_UNIVERSE_SIZE";
  spec.universe = draft.universe
                      ? *draft.universe
                      : universe_size({name, environment_variable(name).value_or("SYSTEM")});
}

}  // namespace upmi::cli
