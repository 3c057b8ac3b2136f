// Placement on one host, as a pure function: a topology, wishes and ranks go in, and each rank's
// CPUs, GPUs and variables come out. The launch, spawns, --dry-run and PMIx all read this result.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/bind/topology.hpp"
#include "server/job/verdict.hpp"
#include "server/process/environment.hpp"

namespace upmi::bind {

// The ranks that one program has on the host.
struct Claim {
  const Wishes& wishes;
  const process::Environment& environment;
  std::vector<int> ranks;
};

struct Share {
  Cpus cpus;                      // None: the rank is not bound.
  std::vector<std::string> gpus;  // Those that it was given.
  bool sees_only_those = false;
  process::Environment variables;

  Binding binding() const;
};

struct Plan {
  std::vector<Share> shares;  // By local rank.
  std::vector<Remark> remarks;
};

// `claims` are in the order of their ranks, and `taken` is what living ranks already have. Throws
// UsageError, with the numbers, if a claim cannot be met.
Plan make_plan(const Topology& topology, std::span<const Claim> claims,
               std::span<const Share> taken);

}  // namespace upmi::bind
