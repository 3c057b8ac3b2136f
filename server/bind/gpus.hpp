// Which GPUs a program may use, and which of them each rank gets.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "server/bind/topology.hpp"
#include "server/process/environment.hpp"

namespace upmi::bind {

// The GPUs that a program would see, in its own order: those of one vendor but for display
// adapters, or the list that its environment already has.
class VisibleGpus {
 public:
  struct Entry {
    std::string name;              // As the vendor's variable takes it.
    Cpus near;                     // All, if that is not known.
    std::vector<std::string> ids;  // As in Claim. A card that counts whole has one for each tile.
  };

  // Throws UsageError if the list names one that the host lacks.
  VisibleGpus(const Topology& topology, const process::Environment& environment);

  const std::vector<Entry>& entries() const { return entries_; }
  // For a message: how many GPUs there are, and which list limits them.
  std::string describe() const;
  // The variables that make the vendor's library see and number the GPUs as upmi does.
  const process::Environment& settings() const { return settings_; }
  // The variables that hide all GPUs but these.
  process::Environment showing_only(std::span<const std::string> names) const;

 private:
  std::vector<Entry> entries_;
  std::string origin_;                   // The variable that has the list, with its value.
  std::string passed_over_;              // Tells the user of a display adapter, if there is one.
  std::vector<std::string> variables_;   // The variables that list GPUs by name.
  std::vector<std::string> renumbered_;  // HIP's, which index the list of `variables_`.
  process::Environment settings_;
};

// How many ranks have each GPU, by name.
using GpuLoad = std::map<std::string, int>;

// Returns places in `gpus.entries()` for each rank, and adds them to `load`. All GPUs are used once
// before any is used twice, and those with the fewest `claims` of other launches come first. Within
// those rules each rank gets the nearest to its CPUs.
std::vector<std::vector<int>> choose_nearest(const Topology& topology, const VisibleGpus& gpus,
                                             int count, std::span<const Cpus> ranks,
                                             std::span<const int> claims, GpuLoad& load);

}  // namespace upmi::bind
