// The questions that upmi has for hwloc.
#pragma once

#include <span>
#include <vector>

#include "server/job/spec.hpp"

namespace upmi::bind {

using CpuGroups = std::vector<std::vector<int>>;

// `cpus`, grouped by core, package or NUMA node. No group is empty, and none comes twice.
CpuGroups group_cpus(Binding unit, std::span<const int> cpus);

// Writes this host's topology as XML, with its devices. Throws std::runtime_error.
void write_topology(const std::string& path);

}  // namespace upmi::bind
