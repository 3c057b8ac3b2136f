// The upmi command.

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "cli/completion/completion.hpp"
#include "cli/destination.hpp"
#include "cli/entry.hpp"
#include "cli/notices.hpp"
#include "cli/overview.hpp"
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
  mention_inner_launcher(spec);
}

int run_start(Request request, Arguments arguments) {
  const Destination destination = choose_destination(request);
  JobSpec& spec = request.spec;
  for (const std::string& notice : request.notices) complain(notice);
  mention_host_as_program(request);
  mention_file_as_host(request);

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
    const bool uses_spares = spec.recovery.uses_spares();
    const Placement placement = launch::dry_run(std::move(spec), std::move(rooms), names,
                                                cluster.launcher == Launcher::local);
    if (uses_spares) mention_spares(placement, names);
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
  if (command == "completion") return run_completion(arguments);
  if (command == "help" || command == "--help" || command == "-h") return run_help(arguments);
  std::vector<std::string_view> known = describe_upmi().subcommand_words();
  known.emplace_back("--version");
  const bool is_for_start = command.starts_with('-')
                                ? find_option(describe_start().options, command) != nullptr
                                : contains_any(command, {"/"});
  const std::string hint = is_for_start ? "; did you mean upmi start?" : suggestion(command, known);
  constexpr std::string_view ways =
      "; upmi start runs a job, upmi jobs lists yours with their pids, and kill PID ends one; see "
      "upmi --help";
  throw UsageError(concat("unknown ", command.starts_with('-') ? "option " : "command ",
                          quote(command), hint.empty() ? ways : hint));
}

int run_upmi(std::string_view program, Arguments arguments) {
  const std::string_view name = program.substr(program.rfind('/') + 1);
  if (!arguments.empty() && arguments.front() == "--complete") {
    print(completions(name == "upmi" ? describe_upmi() : describe_start(), arguments.subspan(1)));
    return EXIT_SUCCESS;
  }
  if (name == "upmiexec") return run_start(parse_start(arguments), arguments);
  if (is_named_like_mpirun(name)) return run_start(parse_mpirun(arguments), arguments);
  if (arguments.empty())
    throw UsageError("name a command: start, where, jobs, pmi or broker; see upmi --help");
  return run_command(arguments.front(), arguments.subspan(1));
}

}  // namespace
}  // namespace upmi::cli

int main(int argc, char** argv) { return upmi::cli::run_main(argc, argv, upmi::cli::run_upmi); }
