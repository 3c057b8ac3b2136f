// The Slurm step that carries the brokers: one task on each node, which gets all that the job has
// there and hands it to its ranks.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/cluster.hpp"

namespace upmi {

// "srun" and its options.
std::vector<std::string> srun_arguments(std::span<const Host> hosts);

// srun reads about ninety variables as options, and each release adds some. So it gets only those
// of Slurm's that are known to be needed. The others reach the ranks with the job.
bool is_hidden_from_srun(std::string_view entry);

// What srun is given in their place, as NAME=VALUE. `has_no_kill` says whether srun has --no-kill.
std::vector<std::string> srun_settings(bool has_no_kill);

// Whether NAME=VALUE only tells how the brokers' step was asked for. A rank's own srun would obey
// it.
bool repeats_srun_option(std::string_view entry);

// Whether NAME=VALUE is true only of the node on which Slurm set it.
bool describes_one_node(std::string_view entry);

}  // namespace upmi
