// Slurm's variables about tasks, made true of the ranks. As Slurm left them they would describe the
// batch script or the brokers, and Intel MPI, JAX and Lightning believe them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/spec.hpp"

namespace upmi {

// Whether NAME=VALUE is one of them. Those that the functions below do not give stay unset.
bool describes_slurm_tasks(std::string_view entry);

// The ones that all ranks share; none outside a Slurm job. `nodes` has a name for each host, or is
// empty if the hosts are not so many different nodes.
std::vector<std::string> slurm_job_variables(const Placement& placement,
                                             std::span<const std::string> nodes);

// All of them, for one rank on that host. Those about a step are given only `in_step`.
std::vector<std::string> slurm_rank_variables(const Job& job, int host, const RankPlace& place,
                                              bool spawned, bool in_step);

}  // namespace upmi
