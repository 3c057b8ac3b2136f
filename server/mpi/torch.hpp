// What a script that was written for torchrun expects of its launcher.
#pragma once

#include <span>

#include "server/job/cluster.hpp"
#include "server/process/environment.hpp"

namespace upmi::mpi {

// On the host of rank 0, at an address that the others can reach. `machines` are by host number,
// and have answered the survey. Throws std::runtime_error, which says what to do.
Rendezvous choose_rendezvous(const Placement& placement, std::span<const Machine> machines);

// A rank's place, and the way to rank 0.
process::Environment torch_variables(const Job& job, int host, const RankPlace& place);

// The user may choose otherwise.
process::Environment settings_for_torch(const Job& job, int local_size);

}  // namespace upmi::mpi
