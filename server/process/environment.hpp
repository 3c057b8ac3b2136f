// Environments as lists of NAME=VALUE.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace upmi::process {

using Environment = std::vector<std::string>;

std::string_view name_of(std::string_view entry);
std::optional<std::string_view> look_up(const Environment& environment, std::string_view name);
// Sets each of `entries`, of which a later one wins. Takes time in proportion to the two sizes.
void assign(Environment& environment, const Environment& entries);

Environment own_environment();
void replace_own_environment(Environment environment);

// As exec takes it: ends in a null pointer, and points into `words`.
std::vector<const char*> pointers_to(const std::vector<std::string>& words);
// The same, for `over` and those variables of `under` that it does not replace.
std::vector<const char*> pointers_to(const Environment& over, const Environment& under);

}  // namespace upmi::process
