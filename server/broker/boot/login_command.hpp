// The command that takes brokers to their hosts: ssh for one host, or srun for all.
#pragma once

#include <string>
#include <vector>

#include "server/job/cluster.hpp"
#include "server/process/environment.hpp"

namespace upmi::broker {

struct LoginCommand {
  std::vector<std::string> argv;
  process::Environment environment;
  std::string destination;  // For messages.
  std::string origin;       // Likewise: the setting that chose it, if the user may not know.
  bool is_srun = false;
};

// For the host with that index, or for all of them under Slurm. `may_regroup` is as in TreeOptions.
LoginCommand login_command(const Cluster& cluster, std::size_t host, bool may_regroup);

// This process's environment, with a setting that keeps ssh from asking questions.
process::Environment environment_for_ssh();

// The ports that a Slurm site keeps open towards the nodes from which jobs are launched. Throws
// StartError if asking for them takes all of `timeout`.
PortRange srun_port_range(std::optional<Duration> timeout);

}  // namespace upmi::broker
