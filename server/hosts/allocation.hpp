// The hosts that a scheduler has given to the job that this process belongs to.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "libupmi/base/processes.hpp"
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
  std::map<std::string, int> flux_ranks;  // By host name: as in Host.
  std::string notice;  // Why the job has fewer hosts than the user may expect, if it has.
};

// The command of upmi that runs pbs_tmrsh. Only `upmi start` runs it, once for each host.
constexpr std::string_view pbs_login_command = "pbs-login";

// Slurm's, PBS's, LSF's or Grid Engine's. Throws UsageError.
Allocation find_allocation();

// The variable that shows a job of one of those schedulers, or null. The scheduler will kill this
// process when the job's time is up. Flux is not among them: without systemd, it kills only the
// process groups that it has started.
const char* scheduler_job_variable();

// The variable that shows the innermost allocation around this process, or null. Flux often runs
// inside another scheduler's job, and a job that is submitted from Flux inherits FLUX_URI.
const char* innermost_allocation_variable();
bool is_flux_innermost();

// Whether `variable` came from outside the Flux instance, as those of the launcher that started
// Flux's own brokers do.
bool is_from_outside_flux(const char* variable);

// The environment with which the outermost process that has this value of `variable` began. For the
// variable of an allocation, that process is the job's script.
InitialEnvironment first_environment_with(const char* variable);

}  // namespace upmi
