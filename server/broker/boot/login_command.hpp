// The command that takes brokers to their hosts: ssh for one host, or srun for all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/cluster.hpp"
#include "server/process/environment.hpp"

namespace upmi::broker {

// Decides how a login's failure is read, and what the user is told to check.
enum class LoginKind : std::uint8_t {
  other,
  ssh,  // Also a link to ssh or a wrapper, if "ssh" is part of its name or of an argument's.
  srun,
  flux_exec,
  qrsh,
  pbs_tmrsh,
};

struct LoginCommand {
  std::vector<std::string> argv;
  process::Environment environment;
  LoginKind kind = LoginKind::other;
  // These three are for messages.
  std::string name;  // The command, as the user knows it.
  std::string destination;
  std::string origin;  // The setting that chose the command, if the user may not know.

  bool is_srun() const { return kind == LoginKind::srun; }
};

// What to check if the cluster's logins neither fail nor bring a greeting.
std::string_view advice_for_silent_login(const Cluster& cluster);

// For the host with that index, or for all of them under Slurm. `may_regroup` is as in TreeOptions.
LoginCommand login_command(const Cluster& cluster, std::size_t host, bool may_regroup);

// This process's environment, with a setting that keeps ssh from asking questions.
process::Environment environment_for_ssh();

// The ports that a Slurm site keeps open towards the nodes from which jobs are launched. Throws
// StartError if asking for them takes all of `timeout`.
PortRange srun_port_range(std::optional<Duration> timeout);

}  // namespace upmi::broker
