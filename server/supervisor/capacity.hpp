// Whether a host can hold its share of a job at all. This is asked before anything is set up for
// each rank, which for a slip such as -n 10000000 would take gigabytes.
#pragma once

#include "server/job/cluster.hpp"

namespace upmi::supervisor {

Machine this_machine();

// What the supervisor keeps open for that many ranks.
std::int64_t descriptors_for(const JobSpec& spec, int ranks);

// Throws StartError, with the limit that is in the way.
void require_capacity(const JobSpec& spec, int ranks, const Machine& machine);

}  // namespace upmi::supervisor
