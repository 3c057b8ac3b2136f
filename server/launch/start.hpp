// `upmi start` on one host.
#pragma once

#include "server/job/spec.hpp"

namespace upmi::launch {

// Runs the job, prints its verdict and returns its status. Throws UsageError and SystemError.
// Call it from the main thread, before any other thread exists: it forks.
// `slots` is 0 if the user gave none.
int run_on_this_host(JobSpec spec, int slots);

}  // namespace upmi::launch
