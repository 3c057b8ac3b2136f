#include "server/bind/bind.hpp"

#include <sched.h>

#include <stdexcept>

#include "libupmi/base/system.hpp"
#include "server/bind/topology.hpp"

namespace upmi::bind {
namespace {

std::vector<int> inherited_cpus() {
  // The kernel refuses a mask that is smaller than its own.
  std::vector<cpu_set_t> mask(1);
  const auto bytes = [&] { return mask.size() * sizeof(cpu_set_t); };
  while (sched_getaffinity(0, bytes(), mask.data()) != 0) {
    if (errno != EINVAL || mask.size() >= 1024) throw SystemError("read the inherited CPU set");
    mask.resize(mask.size() * 2);
  }
  std::vector<int> cpus;
  for (std::size_t cpu = 0; cpu < bytes() * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes(), mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

}  // namespace

std::vector<std::vector<int>> cpus_by_local_rank(Binding binding, int local_size) {
  const std::vector<int> cpus = inherited_cpus();
  const auto groups = binding == Binding::none ? CpuGroups{cpus} : group_cpus(binding, cpus);
  if (groups.empty()) {
    throw std::runtime_error(
        "cannot bind ranks: hwloc finds no such unit among the CPUs that upmi may use; "
        "check with lstopo, or choose another --bind-to");
  }
  std::vector<std::vector<int>> by_rank(local_size);
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    by_rank[rank] = groups[rank % groups.size()];
  }
  return by_rank;
}

}  // namespace upmi::bind
