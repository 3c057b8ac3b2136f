// Other launchers' options for the ranks' output. Tools parse that output, so each option prints
// the format of its own launcher.
#pragma once

#include "cli/draft.hpp"

namespace upmi::cli::spellings {

// Their actions refer to `draft`.
OptionTable output_options(Draft& draft);

// The pattern that starts each line, once all options are known.
std::string label_pattern(const Draft& draft);

}  // namespace upmi::cli::spellings
