// Decides where `upmi start` runs a job, from its options and its environment.
#pragma once

#include "cli/request.hpp"

namespace upmi::cli {

struct Destination {
  Cluster cluster;  // It has at least one host.
  bool needs_brokers = true;
  std::vector<std::string> notices;  // Where that is less than the user may expect.
  // For the job's spec: the hosts of each program or of each rank, or their turns, where the user
  // gave them.
  std::vector<std::vector<HostChoice>> own_hosts;
  std::vector<int> listed;
  std::vector<HostChoice> turns;
};

// Reads the host files. Throws UsageError.
Destination choose_destination(const Request& request);

}  // namespace upmi::cli
