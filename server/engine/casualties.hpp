// The rules of fault-tolerant MPI (ULFM): which deaths a job outlives, and what becomes of the
// waits that a dead rank is part of. These functions only decide.
//
// A *casualty* is a rank whose MPI program has died at a point from which Open MPI can go on:
//
//   1. tracker.cpp        sees its PMIx connection close, and sends Casualty up. That message comes
//                         before any other that counts on it.
//   2. judge.cpp          settles the open barriers and spawns, and sends Casualty down.
//   3. pmix/gate.cpp      has libpmix raise an event in each rank, on every host.
//   4. tracker.cpp        reports the exit, once the process is reaped. That gives the notice.
//
// Open MPI cannot recover while it sets ranks up: in MPI_Init, or while two groups connect. Any
// death that would leave a rank waiting there ends the job.
#pragma once

#include <cstdint>
#include <optional>

#include "server/engine/roster.hpp"

namespace upmi::engine::casualties {

// Whether the process would be a casualty if it died now.
bool can_be_outlived(const Roster& roster, const Process& process);

// What becomes of a barrier that has a casualty among its members.
enum class Fate : std::uint8_t {
  completes,  // Without the dead, as the fences of MPI_Finalize and MPI_Comm_disconnect must.
  fails,      // At once, since living members that know of the death may never enter.
  doomed,  // As without ULFM. MPI_Init would ignore a failure, and then miss the dead rank's data.
};
Fate fate_of(const BarrierId& barrier, bool collects);

// Whether the member's own host counts it as having entered. The judge may still decide otherwise.
bool is_excused(const Process& member, const BarrierId& barrier);

// The casualty because of which that wait of `process` may never end, if there is one. After a
// connect, Open MPI's two groups go on talking through lookups. Only one rank of each group would
// learn that a lookup had failed, so such a wait is doomed.
std::optional<RankId> breaks_lookup(const Roster& roster, const Process& process, const Wait& wait);

}  // namespace upmi::engine::casualties
