#include <dlfcn.h>
#include <hwloc.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/bind/topology.hpp"

namespace upmi::bind {
namespace {

static_assert(HWLOC_API_VERSION >> 16 == 2, "the library's name below is that of hwloc 2");
constexpr const char* library_name = "libhwloc.so.15";

[[noreturn]] void cannot_load() {
  throw std::runtime_error(
      concat("cannot bind ranks: ", dlerror(), "; install hwloc 2, or leave out --bind-to"));
}

// The library stays loaded, as its plugins leave exit handlers behind.
void* find_function(const char* name) {
  static void* const library = [] {
    void* handle = dlopen(library_name, RTLD_LAZY);
    if (handle == nullptr)
      handle = dlopen(concat(UPMI_HWLOC_DIR "/", library_name).c_str(), RTLD_LAZY);
    if (handle == nullptr) cannot_load();
    return handle;
  }();
  void* function = dlsym(library, name);
  if (function == nullptr) cannot_load();
  return function;
}

#define UPMI_HWLOC(name) reinterpret_cast<decltype(&hwloc_##name)>(find_function("hwloc_" #name))

using Topology = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)>;

Topology load_topology(bool with_devices = false) {
  const auto destroy = UPMI_HWLOC(topology_destroy);
  hwloc_topology_t created = nullptr;
  check(UPMI_HWLOC(topology_init)(&created), "start hwloc for --bind-to");
  Topology topology{created, destroy};
  if (with_devices) {
    UPMI_HWLOC(topology_set_io_types_filter)(created, HWLOC_TYPE_FILTER_KEEP_ALL);
    // The first may wait for an X server, and the second starts every driver that it finds.
    for (const char* slow : {"gl", "opencl"}) {
      UPMI_HWLOC(topology_set_components)(created, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, slow);
    }
  }
  check(UPMI_HWLOC(topology_load)(created), "read this host's topology for --bind-to");
  return topology;
}

hwloc_obj_type_t object_type(Binding unit) {
  if (unit == Binding::package) return HWLOC_OBJ_PACKAGE;
  return unit == Binding::numa ? HWLOC_OBJ_NUMANODE : HWLOC_OBJ_CORE;
}

}  // namespace

CpuGroups group_cpus(Binding unit, std::span<const int> cpus) {
  const Topology topology = load_topology();
  const auto contains = UPMI_HWLOC(bitmap_isset);
  const int depth = UPMI_HWLOC(get_type_depth)(topology.get(), object_type(unit));
  CpuGroups groups;
  for (hwloc_obj_t object = UPMI_HWLOC(get_obj_by_depth)(topology.get(), depth, 0);
       object != nullptr; object = object->next_cousin) {
    std::vector<int> group;
    for (const int cpu : cpus) {
      if (contains(object->cpuset, cpu) != 0) group.push_back(cpu);
    }
    // Two kinds of memory beside the same CPUs are two NUMA nodes.
    const bool known = std::find(groups.begin(), groups.end(), group) != groups.end();
    if (!group.empty() && !known) groups.push_back(std::move(group));
  }
  return groups;
}

void write_topology(const std::string& path) {
  check(UPMI_HWLOC(topology_export_xml)(load_topology(true).get(), path.c_str(), 0),
        "write this host's topology");
}

}  // namespace upmi::bind
