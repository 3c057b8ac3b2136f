// The variables that a scheduler sets anew on each host of a job.
#pragma once

#include <string>
#include <vector>

#include "server/process/environment.hpp"

namespace upmi::broker {

struct HostValues {
  process::Environment devices;  // Which GPUs and CPUs the job has on this host.
  process::Environment folders;  // Such as Grid Engine's TMPDIR.
  // Which host and task of a PBS job this is. pbs_tmrsh needs these to reach PBS's daemon.
  process::Environment task;

  process::Environment all() const {
    process::Environment entries = devices;
    process::assign(entries, folders);
    process::assign(entries, task);
    return entries;
  }
};

// Those that this process has, with the value that the scheduler gave the job's script. A value
// that the script has set is the user's, and is meant for all hosts.
const HostValues& schedulers_host_values();

// `flux exec` gives its command only the caller's variables. This host's own values are those with
// which the Flux broker above this process began.
process::Environment values_of_flux_broker(const std::vector<std::string>& names);

}  // namespace upmi::broker
