// What upmi does about each parameter that would steer Open MPI's launcher: it honours the
// parameter, or refuses it by name. The ranks get all parameters, and read their own.
#pragma once

#include "cli/draft.hpp"
#include "cli/spellings/parameters.hpp"

namespace upmi::cli::spellings {

// What the options have settled. A parameter or a variable gives way to an option.
struct Typed {
  bool binding = false;
  bool mapping = false;
  bool ranking = false;
};

// Both throw UsageError. `options` are the command's, and their actions refer to `draft`.
void apply_job_parameters(const Parameters& parameters, const OptionTable& options, Draft& draft);
// For the draft's segment. Returns `typed`, with what options such as --mca have added to it.
Typed apply_program_parameters(const Parameters& parameters, const OptionTable& options,
                               Draft& draft, Typed typed);

}  // namespace upmi::cli::spellings
