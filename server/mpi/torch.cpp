#include "server/mpi/torch.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/net/interfaces.hpp"

namespace upmi::mpi {

Rendezvous choose_rendezvous(const Placement& placement, std::span<const Machine> machines) {
  const Machine& first = machines[placement.host_of(0)];
  std::vector<const Machine*> others;
  for (const int host : placement.hosts()) {
    if (machines[host].addresses != first.addresses) others.push_back(&machines[host]);
  }
  if (others.empty()) return {"127.0.0.1", first.free_port};
  if (first.addresses.empty()) {
    throw std::runtime_error(
        concat("--torch needs an address at which the other hosts can reach rank 0, and ",
               printable(first.name), " has none; see --interface"));
  }
  // An address that another host has too, as with Docker's bridge, would lead back to that host.
  // Of the rest, one on a network that the others are on needs no router.
  const auto doubts = [&](const std::string& address) {
    int twins = 0;
    int strangers = 0;
    for (const Machine* other : others) {
      twins += std::ranges::count(other->addresses, address) > 0 ? 1 : 0;
      const auto is_neighbour = [&](const std::string& its) {
        return net::is_in_network(its, address);
      };
      strangers += std::ranges::none_of(other->addresses, is_neighbour) ? 1 : 0;
    }
    return std::pair(twins, strangers);
  };
  const std::string& best = *std::ranges::min_element(first.addresses, {}, doubts);
  return {best.substr(0, best.find('/')), first.free_port};
}

process::Environment torch_variables(const Job& job, int host, const RankPlace& place) {
  const std::vector<int> hosts = job.placement.hosts();
  const auto group = std::ranges::lower_bound(hosts, host) - hosts.begin();
  return {concat("RANK=", place.rank), concat("WORLD_SIZE=", place.size),
          concat("LOCAL_RANK=", place.local_rank), concat("LOCAL_WORLD_SIZE=", place.local_size),
          concat("GROUP_RANK=", group), concat("GROUP_WORLD_SIZE=", hosts.size()),
          "ROLE_NAME=default", concat("ROLE_RANK=", place.rank),
          concat("ROLE_WORLD_SIZE=", place.size), concat("MASTER_ADDR=", job.rendezvous.address),
          concat("MASTER_PORT=", job.rendezvous.port),
          concat("TORCHELASTIC_RUN_ID=", job.rendezvous.run_id),
          concat("TORCHELASTIC_RESTART_COUNT=", job.restart_count),
          concat("TORCHELASTIC_MAX_RESTARTS=", job.spec.recovery.max_restarts),
          // upmi serves no store, so rank 0 has to open one.
          "TORCHELASTIC_USE_AGENT_STORE=False",
          // These three are DeepSpeed's.
          concat("LOCAL_SIZE=", place.local_size), concat("CROSS_RANK=", group),
          concat("CROSS_SIZE=", hosts.size())};
}

process::Environment settings_for_torch(const Job& job, int local_size) {
  process::Environment settings = {"TORCH_NCCL_ASYNC_ERROR_HANDLING=1"};
  // Python then writes its stack to standard error when it gets a fatal signal.
  settings.emplace_back("PYTHONFAULTHANDLER=1");
  // Each would otherwise start a thread for every core.
  if (local_size > 1) settings.emplace_back("OMP_NUM_THREADS=1");
  const std::string& wanted = job.spec.network.interface;
  if (const auto address = wanted.empty() ? std::nullopt : net::find_address(wanted)) {
    settings.push_back("GLOO_SOCKET_IFNAME=" + address->interface);
    // Without the second "=", NCCL takes the name for a prefix.
    settings.push_back("NCCL_SOCKET_IFNAME==" + address->interface);
  }
  return settings;
}

}  // namespace upmi::mpi
