#include "server/engine/casualties.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi::engine::casualties {

bool can_be_outlived(const Roster& roster, const Process& process) {
  const bool job_goes_on = roster.ending_signal == 0 && !roster.is_frozen;
  if (!roster.has_ulfm || !job_goes_on || process.disowned || process.complaint) return false;
  const Session& session = process.on(Protocol::pmix);
  const bool is_in_init = session.commits == 0 ||
                          std::ranges::any_of(process.waits, &Wait::collects) ||
                          (process.awaited && !process.last_connect);
  return session.open() && !is_in_init;
}

Fate fate_of(const BarrierId& barrier, bool collects) {
  if (barrier.kind == WaitKind::connect || barrier.kind == WaitKind::construct) return Fate::fails;
  return collects ? Fate::doomed : Fate::completes;
}

bool is_excused(const Process& member, const BarrierId& barrier) {
  return member.is_casualty && barrier.protocol == Protocol::pmix &&
         barrier.generation == member.on(Protocol::pmix).generation;
}

std::optional<RankId> breaks_lookup(const Roster& roster, const Process& process,
                                    const Wait& wait) {
  if (!process.last_connect || wait.in.kind != WaitKind::lookup ||
      !contains_any(wait.in.name, {":nextcid:", ":activate:"})) {
    return std::nullopt;
  }
  return roster.casualties.find_if(
      [&](const RankId& dead) { return process.last_connect->contains(dead); });
}

}  // namespace upmi::engine::casualties
