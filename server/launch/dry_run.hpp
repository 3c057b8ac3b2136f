// --dry-run.
#pragma once

#include <span>
#include <string>

#include "server/job/layout.hpp"

namespace upmi::launch {

// Places the job as a launch would, and writes "RANK HOST COMMAND" for each rank to standard
// output. Hosts that have not said what they are made of are taken to be like this one, or like the
// machine that hwloc's variables describe. `all_here` says that this is no guess. Throws UsageError
// and other runtime errors. Returns the placement.
Placement dry_run(JobSpec spec, std::vector<Room> hosts, std::span<const std::string> names,
                  bool all_here);

}  // namespace upmi::launch
