// What every host knows of a namespace: the job as launched, or the result of one spawn.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/job/barrier.hpp"
#include "server/job/spec.hpp"

namespace upmi {

struct NamespacePlan {
  int id = 0;
  Placement placement;
  std::vector<Program> programs;

  // The rest is for one that was spawned.
  std::optional<RankId> parent;
  std::string parents_kvsname;
  // Its ranks begin in their parent's generation of PMIx, so that the two can meet.
  std::uint32_t pmix_generation = 0;
  std::string initial_keys;  // Records, as in wire/fast.hpp.
  bool awaited = false;      // Its parent waits for it inside MPI, so its ranks have to initialise.

  static NamespacePlan as_launched(const Job& job) { return {0, job.placement, job.spec.programs}; }
};

}  // namespace upmi
