#include "server/engine/roster.hpp"

#include "libupmi/base/text.hpp"

namespace upmi::engine {

Cause Roster::accuse(const Process& process, CauseKind kind, int status,
                     std::string_view what) const {
  return {kind, status, concat(describe(process.id), " on ", printable(host_name), ' ', what),
          host_name, process.id};
}

std::optional<Cause> Roster::judge_exit(const Process& process, bool strict) const {
  if (!process.exit) return std::nullopt;
  const int status = process.exit->status();
  const std::string what = describe(*process.exit);
  if (process.finalized()) {
    if (status == 0) return std::nullopt;
    if (process.gives_own_verdict && process.exit->signal == 0) {
      return accuse(process, CauseKind::own_verdict, status, what);
    }
    return accuse(process, CauseKind::failed_after_finalize, status, what + " after finalizing");
  }
  if (status != 0) return accuse(process, CauseKind::failed, status, what);
  if (process.awaited && !process.init_at) {
    return accuse(process, CauseKind::deserted, 1,
                  what + " without initialising, while the rank that spawned it waits for it");
  }
  if (process.awaited && process.unfinalized()) {
    return accuse(process, CauseKind::unfinalized, 1,
                  what + " without finalizing, while the rank that spawned it may wait for it");
  }
  if (strict && process.unfinalized()) {
    return accuse(process, CauseKind::unfinalized, 1,
                  what + " without finalizing; if that is intended, use --keep-going");
  }
  return std::nullopt;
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

}  // namespace upmi::engine
