// The variables that a scheduler sets anew on each host of a job.
#pragma once

#include "server/process/environment.hpp"

namespace upmi::broker {

struct HostValues {
  process::Environment devices;  // Which GPUs and CPUs the job has on this host.
  process::Environment folders;  // Such as Grid Engine's TMPDIR.
  // Which host and task of a PBS job this is. pbs_tmrsh needs these to reach PBS's daemon.
  process::Environment task;
};

// Those that this process has, with the value that the scheduler gave the job's script. A value
// that the script has set is the user's, and is meant for all hosts.
const HostValues& schedulers_host_values();

}  // namespace upmi::broker
