#include "server/engine/pmix_service.hpp"

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {

void PmixService::connected(ProcessId id, int speaker) {
  if (!ending_.ignores_requests()) tracker_.init({id, Protocol::pmix}, speaker);
}

void PmixService::finalized(ProcessId id) {
  if (!ending_.ignores_requests()) tracker_.finalize({id, Protocol::pmix});
}

void PmixService::rejected(ProcessId id, std::string_view what) {
  if (!ending_.ignores_requests()) tracker_.reject(roster_.processes[id], what);
}

std::optional<BarrierId> PmixService::enter(ProcessId id, BarrierId wanted,
                                            std::optional<Duration> timeout, bool collects) {
  Process& process = roster_.processes[id];
  if (process.waits.size() >= limits::open_waits) {
    rejected(id, concat("has more than ", limits::open_waits, " PMIx calls open at once"));
  }
  if (ending_.ignores_requests() || process.complaint || !process.on(Protocol::pmix).open()) {
    return std::nullopt;
  }
  return tracker_.enter_pmix(process, std::move(wanted), timeout, collects);
}

std::uint64_t PmixService::ask(ProcessId id, Question question, Patience patience) {
  Process& process = roster_.processes[id];
  if (auto* spawn = std::get_if<Spawn>(&question)) {
    spawn->parents_kvsname = tracker_.kvsname_of(ConnectionId(id));
    spawn->pmix_generation = process.on(Protocol::pmix).generation;
  }
  return tracker_.requests().ask(process, Protocol::pmix, std::move(question), patience);
}

}  // namespace upmi::engine
