// Decides where `upmi start` runs a job, from its options and its environment.
#pragma once

#include "cli/request.hpp"

namespace upmi::cli {

struct Destination {
  Cluster cluster;  // It has at least one host.
  bool needs_brokers = true;
  std::vector<std::string> notices;  // Where that is less than the user may expect.
};

// Reads the host files. Throws UsageError.
Destination choose_destination(const Request& request);

}  // namespace upmi::cli
