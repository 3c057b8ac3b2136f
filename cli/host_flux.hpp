// Asks the Flux instance of FLUX_URI for its hosts, which Flux puts in no variable.
#pragma once

#include "libupmi/base/duration.hpp"
#include "server/hosts/allocation.hpp"

namespace upmi::cli {

// Has no nodes if the instance is another user's, as a cluster's system instance is, or if the flux
// command is not installed. Blocks for up to `limit` for each question. Throws UsageError.
Allocation ask_flux_for_allocation(Duration limit);

}  // namespace upmi::cli
