// Where brokers go, and how they talk to each other.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/spec.hpp"

namespace upmi {

// What the root needs to know of the hosts, beyond what they always say.
struct Survey {
  bool units = false;
  std::optional<int> rendezvous;  // All give their addresses, and this broker keeps a port free.
};

struct TreeOptions {
  int fanout = 16;
  bool tcp = false;
  Network network;                                      // An interface implies TCP.
  Duration host_timeout = std::chrono::minutes{5};      // As long as Slurm waits for a node.
  Duration connect_timeout = std::chrono::seconds{30};  // For each login, and for wire-up.
  Survey survey;
  // The root may link the brokers into another tree, so they stay when the first one is gone.
  bool may_regroup = false;
};

struct Host {
  std::string name;
  int slots = 0;         // 0: the user gave none.
  int port = 0;          // Of its sshd. 0: ssh decides.
  bool is_here = false;  // It needs no login.
  int flux_rank = 0;     // With Launcher::flux: the Flux broker that runs commands there.
};

// A host as messages call it: without the "user@" of its login.
inline std::string_view without_user(std::string_view name) {
  return name.substr(name.rfind('@') + 1);
}

enum class Launcher : std::uint8_t {
  local,  // Every broker on this machine, whatever its host is called.
  ssh,
  slurm,
  flux,  // A `flux exec` for each host.
  last = flux,
};

struct Cluster {
  Launcher launcher = Launcher::ssh;
  std::vector<Host> hosts;  // No name twice.
  // ssh and its options, or what stands in for it. The host and the remote command are added.
  std::vector<std::string> ssh_command;
  std::string remote_upmi;  // Empty: the same path as here.
  std::string ssh_origin;   // What chose the command, if the user may not know.

  // Whether srun only leads back to the launcher's own host.
  bool is_own_slurm_node() const {
    return launcher == Launcher::slurm && hosts.size() == 1 && hosts.front().is_here;
  }
};

inline bool is_ssh(const std::vector<std::string>& command) {
  return command.front() == "ssh" || command.front().ends_with("/ssh");
}

// As set with ulimit.
struct SoftLimit {
  int resource = 0;
  std::uint64_t value = 0;
};

// What a host says of itself before the job is planned.
struct Machine {
  std::string name;
  // Upper bounds, which only rule out the hopeless.
  std::int64_t most_processes = 0;
  std::int64_t most_descriptors = 0;
  // The answers to a Survey.
  UnitCounts units;
  std::vector<std::string> addresses;  // "10.1.0.5/16", the likeliest first.
  int free_port = 0;
  // Equal for brokers of one user on one machine, whatever names led to it.
  std::string identity;
};

}  // namespace upmi
