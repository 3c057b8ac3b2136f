// Chooses the CPUs of ranks that have the same wishes.
#pragma once

#include <span>
#include <vector>

#include "server/bind/topology.hpp"

namespace upmi::bind {

// How many ranks, or launches, are bound to each CPU.
class Load {
 public:
  void add(const Cpus& cpus);
  // The count for the busiest of these CPUs.
  int of(const Cpus& cpus) const;

 private:
  std::vector<int> by_cpu_;
};

struct LocalRank {
  int rank = 0;
  int local_rank = 0;
};

// Returns each rank's CPUs, or none for one that stays unbound, and adds them to `load`. Throws
// UsageError, with the numbers, if they do not fit. `claimed` counts other launches, whose CPUs are
// chosen last.
std::vector<Cpus> choose_cpus(const Topology& topology, const CpuWishes& wishes,
                              std::span<const LocalRank> ranks, Load& load, const Load& claimed);

}  // namespace upmi::bind
