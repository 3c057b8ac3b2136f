// Refuses --with-ft to MPI libraries that cannot go on without a dead rank under upmi.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/job/spec.hpp"

namespace upmi::mpi {

// Throws UsageError if the programs' files show such a library, or if the job gets no PMIx.
void require_ulfm(const JobSpec& spec);

// The same for the library that a running process has loaded. Returns the message, in which the
// process is called `user`. Returns nullopt if the library will do, or if no library is found.
std::optional<std::string> refuse_ulfm_to_process(int pid, std::string_view user);

}  // namespace upmi::mpi
