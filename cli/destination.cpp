#include "cli/destination.hpp"

#include <unordered_set>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/host_list.hpp"
#include "server/hosts/slurm.hpp"

namespace upmi::cli {
namespace {

std::vector<Host> read_hosts(const std::vector<HostSource>& sources) {
  HostList list;
  for (const HostSource& source : sources) {
    if (source.is_file) {
      list.add_file(source.text);
    } else {
      list.add_list(source.text, source.option);
    }
  }
  return list.hosts();
}

void require_allocated(const std::vector<Host>& hosts) {
  const std::vector<Host> allocation = slurm_allocation();
  if (allocation.empty()) {
    throw UsageError("--launcher slurm needs an allocation; run it under salloc or sbatch");
  }
  std::unordered_set<std::string_view> allocated;
  for (const Host& node : allocation) allocated.insert(node.name);
  for (const Host& host : hosts) {
    if (!allocated.contains(host.name)) {
      throw UsageError(concat("host ", quote(host.name),
                              " is not in this Slurm allocation; see SLURM_JOB_NODELIST"));
    }
  }
}

Destination this_host(Host host) { return {{Launcher::local, {std::move(host)}}, false}; }

}  // namespace

Destination choose_destination(const Request& request) {
  std::vector<Host> hosts = read_hosts(request.host_sources);
  const bool named = !hosts.empty();
  const bool own_ssh = !request.ssh_command.empty();
  const Launcher launcher =
      request.launcher.value_or(named || own_ssh ? Launcher::ssh : Launcher::slurm);

  // A rank of another launch, or of a Slurm step, was given one host and not the allocation.
  const bool may_spread = request.launcher ? launcher != Launcher::local : !advertised_launch();
  if (!named && may_spread) hosts = slurm_allocation();
  if (request.launcher == Launcher::slurm) require_allocated(hosts);
  if (hosts.empty()) {
    if (request.launcher != Launcher::ssh) return this_host({host_name()});
    throw UsageError("--launcher ssh needs hosts; name them with --hosts or --hostfile");
  }
  if (hosts.size() == 1 && !request.launcher && !own_ssh) {
    // Slurm's name for a node need not be its host name.
    const std::string& name = hosts.front().name;
    if (is_this_host(name) || (!named && environment_variable("SLURMD_NODENAME") == name)) {
      return this_host(hosts.front());
    }
  }
  return {{launcher, std::move(hosts), request.ssh_command, request.remote_upmi}};
}

}  // namespace upmi::cli
