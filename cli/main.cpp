// The upmi command.

#include <cstdlib>
#include <utility>

#include "cli/destination.hpp"
#include "cli/entry.hpp"
#include "cli/handover.hpp"
#include "cli/pmi/command.hpp"
#include "cli/request.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/dry_run.hpp"
#include "server/launch/start.hpp"

namespace upmi::cli {
namespace {

constexpr std::string_view overview = R"(Usage: upmi COMMAND [ARG...]

Get parallel programs started, and never leave a rank waiting in a barrier
that can no longer complete. See upmi(1).

Commands:
  start           Start a job, here or across hosts. Also installed as upmiexec.
  pmi             Be a rank that probes whichever launcher started it.
  broker          Run a job under another launcher, one broker to a host.
  help [COMMAND]  Show a command's options.

Options:
  --version       Show the version.
  -h, --help      Show this help.
)";

int run_start(Arguments arguments) {
  Request request = parse_start(arguments);
  const Destination destination = choose_destination(request);
  for (const std::string& notice : destination.notices) complain(notice);
  std::vector<int> slots;
  std::vector<std::string> names;
  for (const Host& host : destination.cluster.hosts) {
    slots.push_back(host.slots);
    names.push_back(host.name);
  }
  const Placement placement = place_ranks(request.spec, slots);
  if (request.dry_run) {
    print_dry_run(request.spec, placement, names);
    return EXIT_SUCCESS;
  }
  if (destination.needs_brokers) become_root_broker(destination.cluster, arguments);
  return launch::run_on_this_host(std::move(request.spec), destination.cluster.hosts.front());
}

int run_command(std::string_view command, Arguments arguments) {
  if (command == "start") return run_start(arguments);
  if (command == "pmi") return run_pmi(arguments);
  if (command == "broker") become_broker(arguments);
  if (command == "--version") throw HelpRequest{version_text()};
  if (command == "help" || command == "--help" || command == "-h") {
    throw HelpRequest{std::string{overview}};
  }
  constexpr std::string_view known[] = {"start", "pmi", "broker", "help", "--version"};
  const bool is_for_start = command == "-n" || command == "-np";
  const std::string hint = is_for_start ? "; did you mean upmi start?" : suggestion(command, known);
  throw UsageError(concat("unknown ", command.starts_with('-') ? "option " : "command ",
                          quote(command), hint.empty() ? "; see upmi --help" : hint));
}

int run_upmi(std::string_view program, Arguments arguments) {
  const std::string_view name = program.substr(program.rfind('/') + 1);
  if (name == "upmiexec" || name == "mpiexec" || name == "mpirun") return run_start(arguments);
  if (arguments.empty()) throw UsageError("name a command: start, pmi or broker; see upmi --help");
  if (arguments.size() > 1 && arguments.front() == "help") {
    constexpr std::string_view help[] = {"--help"};
    return run_command(arguments[1], help);
  }
  return run_command(arguments.front(), arguments.subspan(1));
}

}  // namespace
}  // namespace upmi::cli

int main(int argc, char** argv) { return upmi::cli::run_main(argc, argv, upmi::cli::run_upmi); }
