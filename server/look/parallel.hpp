// Does the same work for many ranks at once, and abandons whichever of it blocks.
#pragma once

#include <functional>
#include <vector>

#include "server/look/sample.hpp"

namespace upmi::look {

// Calls `work` on other threads with each index below `count`. Returns, for each index, whether its
// call had returned by the deadline and thrown nothing. A call may go on after the deadline, so
// `work` must own whatever it touches.
std::vector<bool> run_in_parallel(std::size_t count, std::function<void(std::size_t)> work,
                                  Instant deadline);

}  // namespace upmi::look
