// The variables with which Hydra and Intel's launcher are asked for binding.
#pragma once

#include "cli/spellings/parameter_rules.hpp"

namespace upmi::cli::spellings {

// Intel's "-binding pin=1;domain=socket", as the variables that it stands for.
std::vector<std::string> intel_binding_variables(const Given& given);

// Applies to the draft's segment those variables that no option has overruled. A site may have set
// them for another launcher, so one that cannot be honoured gets only a notice.
void apply_variables(Draft& draft, const Typed& typed,
                     const std::vector<std::string>& set_by_options);

}  // namespace upmi::cli::spellings
