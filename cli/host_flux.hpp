// Asks the Flux instance of FLUX_URI for its hosts, which Flux puts in no variable.
#pragma once

#include <optional>

#include "libupmi/base/duration.hpp"
#include "server/hosts/allocation.hpp"

namespace upmi::cli {

// Returns nullopt if the instance is another user's, as a cluster's system instance is. The result
// has no nodes if the flux command is not installed. Blocks for up to `limit` for each question.
// Throws UsageError.
std::optional<Allocation> ask_flux_for_allocation(Duration limit);

}  // namespace upmi::cli
