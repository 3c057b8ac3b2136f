// Asks another program a question.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "libupmi/base/duration.hpp"

namespace upmi::process {

// Its standard output; nothing if it is missing, fails or takes too long. Blocks.
std::optional<std::string> capture(std::vector<std::string> argv, Duration limit);

}  // namespace upmi::process
