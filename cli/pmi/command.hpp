// upmi pmi: the client alone, as a probe of whichever launcher started it.
#pragma once

#include "cli/options.hpp"

namespace upmi::cli {

// Takes the arguments after the word "pmi", and returns the exit status.
int run_pmi(Arguments arguments);

// The command with options that have no effect, for the help and the completion.
Command describe_pmi();

}  // namespace upmi::cli
