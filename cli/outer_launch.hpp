// `upmi start` as a rank of another launcher, which is seldom what the user meant.
#pragma once

#include <string>
#include <vector>

#include "cli/request.hpp"
#include "libupmi/base/launch.hpp"
#include "server/hosts/allocation.hpp"

namespace upmi::cli {

// `hosts` are those that the request names. Returns the notices to print, which
// only the outer launch's first rank has. Throws UsageError if each of several ranks would run a
// job of one that nobody asked for, as under "srun -n 2 upmi start ./app".
std::vector<std::string> check_nested_start(const Request& request, const std::vector<Host>& hosts,
                                            const Launch& outer, const Allocation& allocation);

}  // namespace upmi::cli
