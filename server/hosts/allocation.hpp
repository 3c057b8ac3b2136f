// The hosts that a job gets without an option: from its scheduler, or from the variables that name
// a host file for other launchers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/hosts/host_list.hpp"

namespace upmi {

struct Allocation {
  std::string_view scheduler;
  Launcher launcher = Launcher::ssh;
  std::vector<Host> hosts;  // Empty outside an allocation.
  // The scheduler's stand-in for ssh, which keeps the processes within the job.
  std::vector<std::string> login;
  std::vector<std::string> notices;
};

// Slurm's, PBS's, LSF's or Grid Engine's. All of these throw UsageError.
Allocation find_allocation();

// Whether one of those schedulers will kill this process when the job's time is up.
bool is_in_scheduler_job();

// Hydra prefers its file to an allocation. Open MPI uses its default one only outside of any.
HostList hydras_host_file();
HostList open_mpis_host_file();

enum class HostsFrom : std::uint8_t { options, variable, scheduler };

// Applies the variables that give each host a number of slots. Returns any notices.
std::vector<std::string> apply_slot_variables(std::vector<Host>& hosts, HostsFrom origin);

}  // namespace upmi
