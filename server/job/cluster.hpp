// Where brokers go, and how they talk to each other.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "server/job/spec.hpp"

namespace upmi {

struct TreeOptions {
  int fanout = 16;
  bool tcp = false;
  std::string interface;  // A name or a CIDR; implies TCP.
  Duration host_timeout = std::chrono::seconds{10};
  Duration connect_timeout = std::chrono::seconds{30};  // For each login, and for wire-up.

  auto fields() { return std::tie(fanout, tcp, interface, host_timeout, connect_timeout); }
};

struct Host {
  std::string name;
  int slots = 0;  // 0: the user gave none.
};

enum class Launcher : std::uint8_t {
  local,  // Every broker on this machine, whatever its host is called.
  ssh,
  slurm,
};

struct Cluster {
  Launcher launcher = Launcher::ssh;
  std::vector<Host> hosts;  // No name twice.
  // Replaces ssh and its options; the host and the remote command are added. When it is empty,
  // this machine's own name needs no login.
  std::vector<std::string> ssh_command;
  std::string remote_upmi;  // Empty: the same path as here.
};

}  // namespace upmi
