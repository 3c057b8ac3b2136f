// --dry-run.
#pragma once

#include <span>
#include <string>

#include "server/job/spec.hpp"

namespace upmi {

// Writes "RANK HOST COMMAND" for each rank to standard output. The counts in `spec` are final,
// and `host_names` is indexed by the placement's host numbers. Throws SystemError.
void print_dry_run(const JobSpec& spec, const Placement& placement,
                   std::span<const std::string> host_names);

}  // namespace upmi
