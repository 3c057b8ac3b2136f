// `upmi start` on one host.
#pragma once

#include "server/job/cluster.hpp"

namespace upmi::launch {

// Runs the job, prints its verdict and returns its status. Throws UsageError and SystemError.
// Call it from the main thread, before any other thread exists: it forks.
// `host` is as the user named it, and has no slots if the user gave none.
int run_on_this_host(JobSpec spec, const Host& host);

}  // namespace upmi::launch
