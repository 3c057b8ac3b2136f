// Placement on one host, as a pure function: a topology, wishes and ranks go in, and each rank's
// CPUs, GPUs and variables come out. The launch, spawns, --dry-run and PMIx all read this result.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "server/bind/topology.hpp"
#include "server/job/verdict.hpp"
#include "server/process/environment.hpp"

namespace upmi::bind {

// The ranks that one program has on the host.
struct Demand {
  const Wishes& wishes;
  const process::Environment& environment;
  std::vector<int> ranks;
  std::string_view place;  // The program's line in a file, as in Program.
};

struct Share {
  Cpus cpus;                         // None: the rank is not bound.
  std::vector<std::string> gpus;     // Those that it was given.
  std::vector<std::string> gpu_ids;  // The same GPUs, as in Claim.
  bool sees_only_those = false;
  process::Environment variables;

  Binding binding() const;
};

// What one launch has taken of the host.
struct Claim {
  int pid = 0;  // Of its supervisor.
  std::set<int> cpus;
  std::set<std::string> gpus;  // By ids that do not depend on a launch's cgroup or variables.

  void add(std::span<const Share> shares);
};

struct Plan {
  std::vector<Share> shares;  // By local rank.
  std::vector<Remark> remarks;
};

// `demands` are in the order of their ranks, and `taken` is what this job's living ranks already
// have. Throws UsageError, with the numbers, if a demand cannot be met. The claims of `others` are
// avoided where possible, and otherwise shared with a remark: they never cause an error.
Plan make_plan(const Topology& topology, std::span<const Demand> demands,
               std::span<const Share> taken, std::span<const Claim> others);

}  // namespace upmi::bind
