// The upmi command as a whole: its list of commands, and `upmi help`.
#pragma once

#include "cli/options.hpp"

namespace upmi::cli {

// Every command, with options that have no effect, for the help and the completion.
Command describe_upmi();

// Takes the arguments after the word "help", and returns the exit status.
int run_help(Arguments arguments);

}  // namespace upmi::cli
