#include <stdexcept>

#include "server/bind/topology.hpp"

namespace upmi::bind {

CpuGroups group_cpus(Binding, std::span<const int>) {
  throw std::runtime_error(
      "cannot bind ranks: this upmi was built without hwloc; "
      "build it again with hwloc's headers installed, or leave out --bind-to");
}

void write_topology(const std::string&) { throw std::runtime_error("built without hwloc"); }

}  // namespace upmi::bind
