// Translates what users write for the launchers of Open MPI, MPICH and Intel MPI into upmi's own
// options. Each function writes to `draft`, or returns actions that do, and may throw UsageError.
#pragma once

#include <string>

#include "cli/draft.hpp"

namespace upmi::cli::spellings {

// options.cpp
OptionTable accepted_options(Draft& draft);
OptionTable accepted_host_options(Draft& draft);  // Only `upmi start` takes these.

// refused.cpp: options that are left out of the help. Each says what to do instead.
OptionTable refused_options();
OptionTable refused_host_options();  // Their advice holds only for `upmi start`.

// output.cpp
OptionTable output_options(Draft& draft);
// Settles the label of each line, and the output's files, once all options are known.
void settle_output(Draft& draft);

// placement.cpp: the values of --map-by, --bind-to, --rank-by and --cpu-set.
void map_by(Draft& draft, const Given& given);
void bind_to(Draft& draft, const Given& given);
void rank_by(Draft& draft, const Given& given);
void cpu_list(Draft& draft, const Given& given);
// Settles what --map-by and --rank-by say together, once both are known.
void settle_ranking(Draft& draft);

// parameter_rules.cpp: Open MPI's parameters, and then other launchers' variables, fill in what
// the options have left open for each program.
void apply_parameters(Draft& draft);

// variables.cpp
void set_intel_binding(Draft& draft, const Given& given);
// Applies Hydra's and Intel's variables to the draft's segment, unless options have chosen the
// binding or the mapping. A site may have set the variables for another launcher, so a variable
// that cannot be honoured gets only a notice.
void apply_variables(Draft& draft, const Program& program, bool has_binding, bool has_mapping);

}  // namespace upmi::cli::spellings
