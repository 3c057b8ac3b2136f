// --bind-to. hwloc is loaded by cpus_by_local_rank() and by nothing else.
#pragma once

#include <vector>

#include "server/job/spec.hpp"

namespace upmi::bind {

// For each rank of this host, the CPUs that it may use, all within this process's own set.
// Throws std::runtime_error, which says what to do.
std::vector<std::vector<int>> cpus_by_local_rank(Binding binding, int local_size);

}  // namespace upmi::bind
