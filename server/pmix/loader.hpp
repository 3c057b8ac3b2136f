// Finds and loads the module that holds libpmix.
#pragma once

#include <optional>
#include <string>

#include "server/pmix/module/table.hpp"

namespace upmi::pmix {

// If this installation has no module: why, and what to do. Loads nothing.
std::optional<std::string> why_no_module();

// Throws std::runtime_error. The module stays loaded, as libpmix leaves exit handlers behind.
const ModuleTable& load_module();

}  // namespace upmi::pmix
