// Finds a frame's file and line, and the functions that were inlined there.
#pragma once

#include <vector>

#include "server/look/stacks/module.hpp"

namespace upmi::look::stacks {

// The innermost comes first. A module without debugging information gives the frame back.
std::vector<StackFrame> find_lines(StackFrame frame, Module& module);

}  // namespace upmi::look::stacks
