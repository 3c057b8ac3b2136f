#include "server/engine/roster.hpp"

#include "libupmi/base/text.hpp"

namespace upmi::engine {

Cause Roster::accuse(const Process& process, CauseKind kind, int status,
                     std::string_view what) const {
  return {kind, status, concat(describe(process.id), " on ", printable(host_name), ' ', what),
          host_name, process.id};
}

Absent Roster::absent_from(const BarrierId& barrier, Platform* platform) const {
  Absent absent;
  for (const Process& process : processes) {
    if (process.id.nspace != barrier.nspace || process.next_barrier(barrier.protocol) > barrier) {
      continue;
    }
    absent.ranks.add(process.id.rank);
    if (absent.details.size() == Absent::max_details) continue;
    std::string detail = concat(describe(process.id), " on ", printable(host_name), ": ");
    if (!process.started) {
      detail += "not started yet";
    } else {
      append(detail, "pid ", process.pid);
      if (platform != nullptr) append(detail, ", ", platform->process_state(process.pid));
      if (!process.on(barrier.protocol).active()) detail += ", has not initialised";
    }
    absent.details.push_back(std::move(detail));
  }
  return absent;
}

std::optional<Duration> Roster::longest_wait(const BarrierId& barrier, Time now) const {
  std::optional<Duration> longest;
  for (const Process& process : processes) {
    const Session& session = process.on(barrier.protocol);
    BarrierId its_own = process.current_barrier(barrier.protocol);
    // Whoever has connected to PMIx may be in a fence that libpmix hides.
    if (barrier.number == 0) its_own.number = 0;
    const bool waits =
        barrier.number == 0 ? session.active() && !session.closed : session.blocked();
    if (waits && its_own == barrier)
      longest = std::max(longest, std::optional(now - session.since));
  }
  return longest;
}

}  // namespace upmi::engine
