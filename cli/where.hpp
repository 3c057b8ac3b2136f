// upmi jobs and upmi where.
#pragma once

#include "cli/options.hpp"

namespace upmi::cli {

// Both take the arguments after the command's name, and return the exit status.
int run_jobs(Arguments arguments);
int run_where(Arguments arguments);

// The commands with options that have no effect, for the help and the completion.
Command describe_jobs();
Command describe_where();

}  // namespace upmi::cli
