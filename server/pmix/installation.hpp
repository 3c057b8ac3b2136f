// Finds the program that runs libpmix's server.
#pragma once

#include <optional>
#include <string>

namespace upmi::pmix {

std::optional<std::string> find_server_program();

// If there is none: why, and what to do.
std::string why_no_server_program();

}  // namespace upmi::pmix
