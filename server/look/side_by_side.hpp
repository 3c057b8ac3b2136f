// Does the same work for many ranks at once, and leaves behind whichever of it blocks.
#pragma once

#include <functional>
#include <vector>

#include "server/look/tracer.hpp"

namespace upmi::look {

// Calls `work` with each number below `count`, and returns for which it had returned by the
// deadline. A call may go on after that, so `work` must own whatever it touches.
std::vector<bool> side_by_side(std::size_t count, std::function<void(std::size_t)> work,
                               Deadline deadline);

}  // namespace upmi::look
