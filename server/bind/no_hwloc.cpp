#include <stdexcept>

#include "server/bind/hwloc.hpp"

namespace upmi::bind {

Discovery discover(bool /*with_gpus*/) {
  throw std::runtime_error(
      "cannot bind ranks: this upmi was built without hwloc; "
      "build it again with hwloc's headers installed, or ask for no binding");
}

void write_topology(const std::string&) { throw std::runtime_error("built without hwloc"); }

}  // namespace upmi::bind
