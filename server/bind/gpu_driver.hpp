// What a GPU's kernel driver says of it.
#pragma once

#include <string>
#include <vector>

#include "server/bind/topology.hpp"

namespace upmi::bind {

// Returns whether this process may use the GPU at that PCI address, and adds NVIDIA's UUID or
// Intel's tiles. A cgroup or a container shows all GPUs on the bus, but the vendors' libraries
// number only those that they can open. Tests put the files below another `root`.
bool ask_driver(Gpu& gpu, const std::string& address, const std::string& root = "");

// A whole AMD card, or one of its partitions.
struct AmdNode {
  std::string address;  // The PCI address. A partition may have its own number for the function.
  int render_minor = 0;
  std::string uuid;  // If the card has one.
};

// The nodes of AMD's compute driver that this process may use, in the order of ROCr's numbers.
std::vector<AmdNode> list_amd_nodes(const std::string& root = "");

// "0000:07:00.0".
std::string pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function);

}  // namespace upmi::bind
