// Keeps a second process from joining as the same rank.
//
// A rank's children inherit its variables, and other launchers take any of them for the rank. So
// the first process to join binds an abstract socket that is named after the rank.
#pragma once

#include <string_view>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"

namespace upmi::plugins {

// `identity` tells this rank from every other on the host. The claim lasts until this process ends
// or calls exec. Throws UPMI_ESTATE if another process holds it.
void claim_rank(std::string_view identity);

// The same for this task of srun, which several methods can reach.
void claim_slurm_task();

// The error for a process that must not join. A `holder` of 0 is unknown.
Failure rank_is_taken_by(int holder);

// Keeps a close-on-exec socket open for as long as this process lives, but not in forked children.
int hold_in_this_process(Descriptor socket);

}  // namespace upmi::plugins
