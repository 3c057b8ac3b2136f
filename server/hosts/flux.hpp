// Reads what a Flux instance says about its resources.
#pragma once

#include <string_view>

#include "server/hosts/allocation.hpp"

namespace upmi {

// `host_list` has the host of each Flux broker, in the order of their ranks: "node[0-3]".
// `resources` is what Flux may use now: "rank[0-1]/core[0-7],gpu0 rank3/core[0-3]".
// Each core is a slot. Throws UsageError.
Allocation parse_flux_allocation(std::string_view host_list, std::string_view resources);

}  // namespace upmi
