// The shared memory that MPI libraries leave in /dev/shm when their ranks are killed.
#pragma once

#include <ctime>

namespace upmi::mpi {

// Removes those of this user's that were made at `since` or later, and that nobody uses any more.
void remove_segments(std::time_t since);

}  // namespace upmi::mpi
