// How upmi becomes upmi-broker, the only executable that loads ZeroMQ. It gets the same command
// line, so that ps shows what was typed and nothing is marshalled but the chosen hosts.
#pragma once

#include <string_view>

#include "cli/request.hpp"

namespace upmi::cli {

// Runs "upmi-broker broker ARGUMENTS" in this process.
[[noreturn]] void become_broker(Arguments arguments);

// Runs "upmi-broker start FD ARGUMENTS". FD holds the cluster, because a host
// file may have been a pipe, which cannot be read again.
[[noreturn]] void become_root_broker(const Cluster& cluster, Arguments arguments);

// The other end of that: reads and closes FD.
Cluster receive_cluster(std::string_view fd);

}  // namespace upmi::cli
