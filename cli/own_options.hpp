// upmi's own options, in the groups of --help.
#pragma once

#include "cli/draft.hpp"

namespace upmi::cli {

// Their actions refer to `draft`.
OptionTable program_options(Draft& draft);
OptionTable job_options(Draft& draft);
OptionTable placement_options(Draft& draft);
OptionTable stream_options(Draft& draft);
OptionTable verdict_options(Draft& draft);
OptionTable host_options(Draft& draft);
OptionTable tree_options(Draft& draft);

// Applies the variables that stand in for some of them.
void apply_defaults(Draft& draft);

// "NAME=VALUE".
std::string assignment(const Given& given, std::string_view name, std::string_view value);

constexpr int most_cpus = 1 << 16;

}  // namespace upmi::cli
