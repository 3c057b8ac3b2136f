// upmi's own options, in the groups of the help topics.
#pragma once

#include "cli/draft.hpp"

namespace upmi::cli {

// Their actions refer to `draft`.
OptionTable job_options(Draft& draft);
OptionTable host_options(Draft& draft);
OptionTable tree_options(Draft& draft);

// Applies the environment variables that stand in for options that were not given.
void apply_defaults(Draft& draft);

// Returns "NAME=VALUE", or refuses `given` if the name is empty.
std::string assignment(const Given& given, std::string_view name, std::string_view value);

constexpr int most_cpus = 1 << 16;

}  // namespace upmi::cli
