#include "cli/own_options.hpp"

#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "cli/spellings/spellings.hpp"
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
  const auto given = given_variable({"MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT"});
  if (!given || parse_number<int>(given->value).value_or(1) <= 0) return std::nullopt;
  return given->positive_duration();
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
  const auto given =
      given_variable({"MPIEXEC_PORT_RANGE", "MPIEXEC_PORTRANGE", "MPIR_CVAR_CH3_PORT_RANGE",
                      "MPIR_PARAM_CH3_PORT_RANGE", "MPICH_PORT_RANGE", "I_MPI_PORT_RANGE"});
  return given ? port_range(*given) : PortRange{};
}

// Hydra has these words, and numbers below 1, for a size that the user does not choose.
int universe_size(const Given& given) {
  const bool unchosen = given.value == "SYSTEM" || given.value == "INFINITE" ||
                        parse_number<int>(given.value).value_or(1) < 1;
  return unchosen ? 0 : given.rank_count();
}

std::optional<int> input_rank(const Given& given) {
  if (given.value == "none") return std::nullopt;
  if (given.value == "all") return every_rank;
  const int rank = parse_number<int>(given.value).value_or(-1);
  if (rank < 0) given.refuse("a rank, all or none");
  return rank;
}

constexpr int most_restarts = 1'000'000'000;

void add_statuses(std::vector<int>& statuses, const Given& given) {
  constexpr int highest_status = 255;
  const std::string list = given.text();
  for (const std::string_view item : split(list, ',')) {
    const std::size_t dash = item.find('-');
    const int low = parse_number<int>(trim(item.substr(0, dash))).value_or(0);
    const int high = parse_number<int>(trim(item.substr(dash + 1))).value_or(0);
    if (low < 1 || low > high || high > highest_status) {
      given.refuse("exit statuses from 1 to 255, such as 2,64-78");
    }
    for (int status = low; status <= high; ++status) statuses.push_back(status);
  }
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

void set_cpus(Draft& draft, const Given& given) {
  if (draft.as_mpirun && given.name == "-c") {
    draft.segment.short_c = given.rank_count();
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

// The values are those of Open MPI's mpirun.
bool asks_for_ulfm(const Given& given) {
  constexpr std::string_view ons[] = {"ulfm", "mpi", "yes", "true", "1"};
  constexpr std::string_view offs[] = {"no", "false", "0"};
  if (std::ranges::count(ons, given.value) > 0) return true;
  if (std::ranges::count(offs, given.value) == 0) given.refuse("ulfm or no");
  return false;
}

std::vector<std::string> interface_names() {
  const std::unique_ptr<struct if_nameindex, decltype(&if_freenameindex)> all{if_nameindex(),
                                                                              if_freenameindex};
  std::vector<std::string> names;
  for (auto* each = all.get(); each != nullptr && each->if_name != nullptr; ++each)
    names.emplace_back(each->if_name);
  return names;
}

std::vector<std::string> variable_names() {
  std::vector<std::string> names;
  for (char** each = environ; *each != nullptr; ++each) {
    std::string_view entry = *each;
    names.emplace_back(take_until(entry, '='));
  }
  return names;
}

}  // namespace

std::string assignment(const Given& given, std::string_view name, std::string_view value) {
  if (name.empty()) given.refuse("the name of a variable");
  return concat(name, '=', value);
}

OptionTable job_options(Draft& draft) {
  Program& program = draft.segment.program;
  Asked& asked = draft.asked();
  JobSpec& spec = draft.spec();
  Rules& rules = spec.rules;
  const auto adds_to = [](std::vector<std::string>& variables) {
    return [&variables](const Given& given) {
      variables.push_back(assignment(given, given.value, given.second_value));
    };
  };
  return {
      heading("programs", "For the program that follows"),
      common({"-n, -np", "N", "Run N ranks (default: one for each slot).",
              stores(program.count, &Given::rank_count)}),
      {"-wdir", "DIR", "Run the ranks in this directory.", stores(program.directory, &Given::text)},
      {"-env", "NAME VALUE", "Set a variable for this program's ranks.",
       adds_to(program.environment), variable_names},

      heading("programs", "For the whole job"),
      {"-genv", "NAME VALUE", "Set a variable for all ranks.", adds_to(draft.common_environment),
       variable_names},
      common({"-x", "NAME[=VALUE]", "Set or pass on a variable for the ranks.",
              draft.calls(export_variable), variable_names}),
      common({"--torch", "", "Run a script that was written for torchrun.", sets(spec.torch)}),
      {"--pmi", "KIND",
       "The protocol by which ranks find each other: pmi (MPICH, Intel MPI), pmix (Open MPI), "
       "both, none or auto (default).",
       [&](const Given& given) {
         constexpr PmiOffer offers[] = {PmiOffer::automatic, PmiOffer::pmi, PmiOffer::pmix,
                                        PmiOffer::both, PmiOffer::none};
         spec.pmi = offers[given.choice({"auto", "pmi", "pmix", "both", "none"})];
       },
       one_of("auto pmi pmix both none")},
      {"-usize", "N", "Set MPI_UNIVERSE_SIZE (default: the slots).",
       stores(draft.universe, universe_size)},
      {"-memory-alloc-kinds", "KINDS", "Ask MPICH for these kinds of memory.",
       [&](const Given& given) {
         if (given.value.size() > 1000 || contains_any(given.value, {" ", "\n"})) {
           given.refuse("a list such as mpi,system,cuda:device");
         }
         spec.memory_kinds = given.text();
       }},
      common({"--dry-run", "", "Print each rank's host and command; start nothing.",
              sets(draft.request.dry_run)}),

      heading("placement", "Ranks on hosts"),
      common({"--ppn", "N", "Give each host N slots, or room for N ranks.",
              stores(spec.layout.ranks_per_host, &Given::rank_count)}),
      {"--map-by", "ORDER",
       "block (default): fill each host in turn; node: deal one rank to each host in turn.",
       draft.calls(spellings::map_by), one_of("block node")},

      heading("placement", "Cores and GPUs (after a colon, only for the program that follows)"),
      common({"-c, --cpus-per-rank", "N", "Bind each rank to N cores.", draft.calls(set_cpus)}),
      {"--bind-to", "UNIT",
       "Bind each rank to one hwthread, core, l2cache, l3cache, numa or package; auto: to an equal "
       "share of the host; none (default).",
       draft.calls(spellings::bind_to),
       one_of("auto hwthread core l2cache l3cache numa package none")},
      common({"--gpus-per-rank", "N", "Give each rank its N nearest GPUs; hide the others.",
              draft.calls(set_gpus)}),
      {"--near-gpus", "",
       "Bind each rank near the GPU whose number is its local rank, and hide no GPU.",
       [&](const Given&) { asked.near_gpus = asked.binds_for_gpus = true; }},
      {"--oversubscribe", "", "Let ranks share cores if there are too few.", sets(asked.may_share)},
      {"--report-bindings", "", "Show each rank's CPUs and GPUs.", sets(spec.report_bindings)},

      heading("output", "Input and output"),
      common({"-l, --label", "", "Start each line of output with \"RANK: \".",
              [&](const Given& given) {
                draft.labels = draft.as_mpirun && given.name == "-l" ? Format::hydra : Format::upmi;
              }}),
      common({"--output-dir", "DIR", "Send output to DIR/RANK.out and DIR/RANK.err.",
              stores(spec.output.directory, &Given::text)}),
      {"--no-pty", "",
       "Give the ranks pipes, not pseudo-terminals: faster, but a crash loses buffered output.",
       sets(spec.output.no_terminals)},
      {"--stdin", "RANK|all|none", "The rank that reads standard input (default: 0).",
       stores(spec.stdin_rank, input_rank), one_of("all none")},
      {"--report", "FILE", "Write how the job and each rank ended, as JSON.",
       [&](const Given& given) {
         spec.report_path = given.value == "-" ? "/dev/stdout" : given.text();
       }},
      {"-q, --quiet", "",
       "Print no notices about waiting ranks, and watch for deadlock only if a limit is set.",
       sets(draft.quiet)},
      {"-v, --verbose", "", "Trace each rank's PMI requests and their answers.", sets(spec.trace)},

      heading("hangs", "Time limits"),
      common({"--timeout", "TIME", "End the job after this long: 30s, 1h30m, 01:30:00.",
              stores(rules.timeout, &Given::positive_duration)}),
      common(
          {"--deadlock-timeout", "TIME|off",
           "End the job once all ranks have been stuck in MPI or Gloo this long, and show where.",
           stores(draft.deadlock_timeout, limit_or_off), one_of("off")}),
      {"--wait-timeout", "TIME|off",
       "End the job once any rank has been in one call of MPI or torch.distributed this long.",
       stores(draft.wait_timeout, limit_or_off), one_of("off")},
      {"--silence-timeout", "TIME", "End the job once no rank has printed anything for this long.",
       stores(rules.silence_timeout, &Given::positive_duration)},
      {"--barrier-timeout", "TIME",
       "End the job once a rank has waited this long in a PMI barrier, as in MPI_Init.",
       stores(rules.barrier_timeout, &Given::positive_duration)},
      {"--notice-after", "TIME",
       "Name the ranks that hold up a PMI barrier for this long, and end nothing (default: 10s).",
       stores(rules.notice_after, &Given::positive_duration)},

      heading("failures", "When a rank fails, or the job is stopped"),
      common({"--trace-crashes", "", "Show where a rank crashes, without a core file.",
              sets(spec.trace_crashes)}),
      {"--keep-going", "",
       "Let the other ranks run on when one fails, unless they wait for it in PMI.",
       sets(rules.keep_going)},
      {"--exit-timeout", "TIME",
       "Wait at most this long for the other ranks after a failure that did not end the job, and "
       "for background jobs after a success.",
       stores(rules.exit_timeout, &Given::duration)},
      {"--grace", "TIME", "Send SIGTERM this long before any SIGKILL (default: none).",
       stores(rules.grace, &Given::duration)},
      {"--kill-after", "TIME",
       "Kill the ranks this long after passing on Ctrl-C or SIGTERM (default: 30s, or as long as "
       "the scheduler allows).",
       stores(draft.kill_after, &Given::duration)},

      heading("recovery", "Surviving a failure"),
      common({"--max-restarts", "N", "Start a failed job again, up to N times.",
              [&](const Given& given) { draft.max_restarts = given.number(0, most_restarts); }}),
      {"--no-restart-on", "LIST", "Do not restart after these exit statuses: 2,64-78.",
       [&](const Given& given) {
         add_statuses(spec.recovery.final_statuses, given);
         draft.restart_option = given.name;
       }},
      {"--restart-interval", "TIME",
       "Start attempts that keep failing this far apart (default: 1s).",
       [&](const Given& given) {
         spec.recovery.restart_interval = given.duration();
         draft.restart_option = given.name;
       }},
      {"--health-check", "COMMAND",
       "Give ranks only to hosts on which this shell command succeeds.",
       stores(spec.recovery.health_check, &Given::text)},
      {"--health-timeout", "TIME", "Fail a health check that takes this long (default: 1m).",
       stores(spec.recovery.health_timeout, &Given::positive_duration)},
      {"--with-ft", "ulfm|no", "ulfm: tell Open MPI 5 of a rank that dies, and go on without it.",
       [&](const Given& given) { rules.ulfm = asks_for_ulfm(given); }, one_of("ulfm no")},
  };
}

OptionTable host_options(Draft& draft) {
  const auto adds_hosts = [&](bool is_file) {
    return [&draft, is_file](const Given& given) {
      draft.segment.hosts.push_back({std::string{given.name}, given.text(), is_file, draft.place});
    };
  };
  return {
      heading("hosts", "Hosts"),
      common({"-H, --hosts, -host", "HOSTS", "Run on these hosts: a,b:4,node[01-16].",
              adds_hosts(false)}),
      common({"-f, --hostfile", "FILE", "Run on the hosts in a Hydra, Open MPI or PBS file.",
              adds_hosts(true)}),
      {"--launcher", "KIND", "How to reach the hosts: local, ssh, slurm or flux.",
       [&](const Given& given) {
         constexpr Launcher launchers[] = {Launcher::local, Launcher::ssh, Launcher::slurm,
                                           Launcher::flux};
         Given own = given;  // Hydra has other names for two of them.
         if (own.value == "fork") own.value = "local";
         if (own.value == "srun") own.value = "slurm";
         draft.request.launcher = launchers[own.choice({"local", "ssh", "slurm", "flux"})];
       },
       one_of("local ssh slurm flux")},
      {"--ssh", "COMMAND", "Log in with this command instead of ssh.",
       [&](const Given& given) {
         auto words = split_shell_words(given.value);
         if (!words || words->empty()) given.refuse("a command, with every quote closed");
         draft.request.ssh_command = std::move(*words);
       }},
      {"--remote-upmi", "PATH",
       "Where upmi is on the other hosts (default: the same path as here).",
       stores(draft.request.remote_upmi, &Given::text)},
  };
}

OptionTable tree_options(Draft& draft) {
  TreeOptions& tree = draft.request.tree;
  return {
      heading("network", "Connections between hosts"),
      {"--interface", "NAME|CIDR", "Use TCP on this interface or network, for MPI's own TCP too.",
       [&](const Given& given) {
         draft.spec().network.interface = given.text();
         if (contains_any(given.value, {"/"}) && !net::is_network(given.value))
           given.refuse("a name, or a network such as 10.1.0.0/16");
       },
       interface_names},
      {"--port-range", "LOW-HIGH", "Listen only on these ports.", stores(draft.ports, port_range)},
      {"--host-timeout", "TIME", "Give up on a host that is silent this long (default: 5m).",
       stores(tree.host_timeout, &Given::positive_duration)},
      {"--connect-timeout", "TIME",
       "Allow this long for each login, and for the hosts to connect to each other (default: 30s).",
       stores(tree.connect_timeout, &Given::positive_duration)},
      {"--fanout", "N", "Connect each host to up to N hosts below it in the tree (default: 16).",
       [&](const Given& given) { tree.fanout = given.number(1, int{max_hosts}); }},
      {"--tcp", "", "Use TCP even if all brokers are on one machine.", sets(tree.tcp)},
  };
}

void apply_defaults(Draft& draft) {
  JobSpec& spec = draft.spec();
  // The root tells a broker with --placed its ports, whatever the login's environment says.
  if (!draft.request.placed)
    spec.network.ports = draft.ports ? *draft.ports : ports_from_environment();
  draft.request.tree.network = spec.network;
  spec.recovery.max_restarts = draft.max_restarts.value_or(0);
  if (spec.programs.empty()) return;
  if (!draft.restart_option.empty() && !draft.max_restarts && !draft.quiet) {
    draft.request.notices.push_back(
        draft.restart_option +
        " has no effect, since the job never restarts; add --max-restarts N");
  }
  spec.rules.in_scheduler_job = scheduler_job_variable() != nullptr && !is_flux_innermost();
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
  spec.rules.asks_deadlock_timeout = draft.deadlock_timeout && spec.rules.deadlock_timeout;
  spec.rules.asks_wait_timeout = draft.wait_timeout && spec.rules.wait_timeout;
  if (!spec.rules.timeout) spec.rules.timeout = timeout_from_environment();
  const auto universe = given_variable({"MPIEXEC_UNIVERSE_SIZE"});
  spec.universe = draft.universe ? *draft.universe : universe ? universe_size(*universe) : 0;
}

}  // namespace upmi::cli
