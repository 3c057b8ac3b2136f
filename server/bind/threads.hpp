// The threads of ranks: what OpenMP is told, and whether there are CPUs for all.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "server/bind/topology.hpp"
#include "server/process/environment.hpp"

namespace upmi::bind {

// A thread for each core, apart from what the user has chosen.
process::Environment openmp_variables(const Topology& topology, const Cpus& cpus,
                                      CpuWishes::OpenMp wanted, const process::Environment& chosen);

// How many threads those variables ask for, or else 1.
int threads_of(const process::Environment& ours, const process::Environment& chosen);

// The settings that would limit a rank to that many threads, as in "OMP_NUM_THREADS=4". Empty if
// `chosen` has such limits already.
std::string settings_for_threads(int threads, const process::Environment& chosen);

struct ThreadedRank {
  int rank = 0;
  const Cpus* cpus = nullptr;
  int threads = 1;
};

// Names some ranks that have more threads than CPUs, if there are any.
std::optional<std::string> describe_crowding(std::span<const ThreadedRank> ranks);

// Whether these variables have OpenMP bind its threads.
bool openmp_binds(const process::Environment& chosen);

}  // namespace upmi::bind
