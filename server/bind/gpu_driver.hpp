// What a GPU's kernel driver says of it.
#pragma once

#include <string>

#include "server/bind/topology.hpp"

namespace upmi::bind {

// Returns whether this process may use the GPU at that PCI address, and adds its UUID if the driver
// knows it. A cgroup or a container shows all GPUs on the bus, but the vendors' libraries number
// only those that they can open. Tests put the files below another `root`.
bool ask_driver(Gpu& gpu, const std::string& address, const std::string& root = "");

}  // namespace upmi::bind
