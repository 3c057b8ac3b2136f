// The hosts that a scheduler has given to the job that this process belongs to.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/hosts/host_list.hpp"

namespace upmi {

struct Allocation {
  std::string_view scheduler;
  std::string_view component;  // Open MPI's name for the scheduler.
  Launcher launcher = Launcher::ssh;
  HostList nodes;  // Empty outside an allocation.
  // The scheduler's stand-in for ssh, which keeps the processes within the job.
  std::vector<std::string> login;
  // A stand-in that is used only if the user asks for it, or if ssh is not installed.
  std::vector<std::string> fallback_login;
};

// The command of upmi that runs pbs_tmrsh. Only `upmi start` runs it, once for each host.
constexpr std::string_view pbs_login_command = "pbs-login";

// Slurm's, PBS's, LSF's or Grid Engine's. Throws UsageError.
Allocation find_allocation();

// The variable that shows a job of one of those schedulers, or null. The scheduler will kill this
// process when the job's time is up.
const char* scheduler_job_variable();

}  // namespace upmi
