// The upmi command.

#include <cstdlib>
#include <numeric>
#include <utility>

#include "cli/destination.hpp"
#include "cli/entry.hpp"
#include "cli/pbs_login.hpp"
#include "cli/pmi/command.hpp"
#include "cli/request.hpp"
#include "cli/where.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/launch/dry_run.hpp"
#include "server/launch/start.hpp"

namespace upmi::cli {
namespace {

constexpr std::string_view overview = R"(Usage: upmi COMMAND [ARG...]

Get parallel programs started, and never leave a rank waiting in a barrier
that can no longer complete. See upmi(1).

Commands:
  start           Start a job, here or across hosts. Also installed as upmiexec.
  where [JOB]     Show where the ranks of a running job are.
  jobs            List your jobs that were launched from this host.
  pmi             Be a rank that probes whichever launcher started it.
  broker          Run a job under another launcher, one broker to a host.
  help [COMMAND]  Show a command's options.

Options:
  --version       Show the version.
  -h, --help      Show this help.
)";

// Refuses a job that cannot be placed before any host is reached, where that can be known.
void check_placement(const Request& request, const std::vector<Room>& rooms) {
  if (needs_unit_counts(request.spec)) return;
  JobSpec spec = request.spec;
  const auto [placement, slots] = place_ranks(spec, rooms);
  const std::int64_t room = std::accumulate(slots.begin(), slots.end(), std::int64_t{});
  if (request.ppn_is_a_limit && placement.size > room) {
    complain(concat("the hosts have slots for ", room, " of the ", placement.size,
                    " ranks, so the others go round again; name more hosts to avoid that"));
  }
}

int run_start(Request request, Arguments arguments) {
  const Destination destination = choose_destination(request);
  JobSpec& spec = request.spec;
  for (const std::string& notice : request.notices) complain(notice);

  const Cluster& cluster = destination.cluster;
  std::vector<Room> rooms;
  std::vector<std::string> names;
  for (const Host& host : cluster.hosts) {
    const bool counts_cpus =
        host.slots == 0 && !destination.needs_brokers && spec.layout.within_slots;
    rooms.push_back({counts_cpus ? usable_cpus() : host.slots});
    names.push_back(host.name);
    if (!request.shows_hosts) continue;
    complain(concat("host ", printable(host.name), " slots=", std::max(rooms.back().slots, 1)));
  }
  check_placement(request, rooms);
  if (request.dry_run) {
    launch::dry_run(std::move(spec), std::move(rooms), names, cluster.launcher == Launcher::local);
    return EXIT_SUCCESS;
  }
  if (destination.needs_brokers)
    become_root_broker({cluster, std::move(spec), request.tree}, arguments);
  return launch::run_on_this_host(std::move(spec), rooms.front().slots);
}

int run_command(std::string_view command, Arguments arguments) {
  if (command == "start") return run_start(parse_start(arguments), arguments);
  if (command == "where") return run_where(arguments);
  if (command == "jobs") return run_jobs(arguments);
  if (command == "pmi") return run_pmi(arguments);
  if (command == pbs_login_command) return run_pbs_login(arguments);
  if (command == "broker") become_broker(arguments);
  if (command == "--version") throw HelpRequest{version_text()};
  if (command == "help" || command == "--help" || command == "-h") {
    throw HelpRequest{std::string{overview}};
  }
  constexpr std::string_view known[] = {"start",  "where", "jobs",     "pmi",
                                        "broker", "help",  "--version"};
  const bool is_for_start = command == "-n" || command == "-np";
  const std::string hint = is_for_start ? "; did you mean upmi start?" : suggestion(command, known);
  throw UsageError(concat("unknown ", command.starts_with('-') ? "option " : "command ",
                          quote(command), hint.empty() ? "; see upmi --help" : hint));
}

int run_upmi(std::string_view program, Arguments arguments) {
  const std::string_view name = program.substr(program.rfind('/') + 1);
  if (name == "upmiexec") return run_start(parse_start(arguments), arguments);
  if (starts_with_any(name, {"mpiexec", "mpirun", "oshrun", "shmemrun", "orterun"})) {
    return run_start(parse_mpirun(arguments), arguments);
  }
  if (arguments.empty())
    throw UsageError("name a command: start, where, jobs, pmi or broker; see upmi --help");
  if (arguments.size() > 1 && arguments.front() == "help") {
    constexpr std::string_view help[] = {"--help"};
    return run_command(arguments[1], help);
  }
  return run_command(arguments.front(), arguments.subspan(1));
}

}  // namespace
}  // namespace upmi::cli

int main(int argc, char** argv) { return upmi::cli::run_main(argc, argv, upmi::cli::run_upmi); }
