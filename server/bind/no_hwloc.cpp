#include <stdexcept>

#include "server/bind/topology.hpp"

namespace upmi::bind {

CpuGroups group_cpus(Binding, std::span<const int>) {
  throw std::runtime_error(
      "cannot bind ranks: this upmi was built without hwloc; "
      "build it again with hwloc's headers installed, or leave out --bind-to");
}

}  // namespace upmi::bind
