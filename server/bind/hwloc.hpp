// The questions that upmi has for hwloc, which is loaded for the first of them. Each function
// throws std::runtime_error, which says what to do.
#pragma once

#include <string>

#include "server/bind/topology.hpp"

namespace upmi::bind {

struct Discovery {
  Topology topology;
  bool is_this_host = true;  // Not so if HWLOC_XMLFILE or HWLOC_SYNTHETIC describes another.
};

// Looking for GPUs takes longer. Those of this host that we may not open are left out.
Discovery discover(bool with_gpus);

// Writes this host's topology as XML, with its devices.
void write_topology(const std::string& path);

}  // namespace upmi::bind
