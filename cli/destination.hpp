// Decides where `upmi start` runs a job, from its options and its environment.
#pragma once

#include "cli/request.hpp"

namespace upmi::cli {

struct Destination {
  Cluster cluster;  // It has at least one host.
  bool needs_brokers = true;
};

// Reads the host files. Adds to `request` any notices, and the hosts of each program or rank where
// the user gave them. Throws UsageError.
Destination choose_destination(Request& request);

}  // namespace upmi::cli
