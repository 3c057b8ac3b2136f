// Shared memory that killed ranks leave behind.
#pragma once

#include <string_view>

namespace upmi::mpi {

// MPICH 5 names its segments after the job, and removes them only in MPI_Finalize.
void remove_mpich_segments(std::string_view job_name);

}  // namespace upmi::mpi
