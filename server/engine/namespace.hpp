// Ranks that share barriers and keys, as one host knows them.
#pragma once

#include <map>
#include <string>

#include "server/engine/actions.hpp"
#include "server/engine/store.hpp"

namespace upmi::engine {

struct Namespace {
  // What its ranks share over PMI, between init and finalize.
  struct Generation {
    Store store;
    std::string ring;        // Ring values for neighbours on other hosts.
    std::string local_ring;  // Those for neighbours on this host, which need not travel.
    int connected = 0;
    int finished = 0;
    std::map<std::string, std::string, std::less<>> node_attributes;
  };

  NamespacePlan plan;
  std::string initial_keys;  // Records.
  std::map<std::uint32_t, Generation> generations;

  // Its processes on this host.
  ProcessId first = 0;
  int local_size = 0;
  int started = 0;
  int exited = 0;

  bool launching = false;  // The judge waits for this host's Launched.
  bool disowned = false;
  bool told_all_exited = false;

  int size() const { return plan.placement.size; }
  ProcessId end() const { return first + local_size; }

  std::size_t count_node_attributes() const {
    std::size_t count = 0;
    for (const auto& [key, generation] : generations) count += generation.node_attributes.size();
    return count;
  }
};

}  // namespace upmi::engine
