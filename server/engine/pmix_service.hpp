// What ranks do through PMIx, as the engine hears of it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/engine/host_ending.hpp"
#include "server/engine/tracker.hpp"

namespace upmi::engine {

// Owned by the Engine, and called by the gate. The gate reads the wire, so unlike PmiService this
// class gets whole requests. The answers are actions: Collect, ReleasePmix, AnswerPmix, FetchData.
class PmixService {
 public:
  PmixService(Roster& roster, Tracker& tracker, const HostEnding& ending)
      : roster_(roster), tracker_(tracker), ending_(ending) {}

  // `speaker` is the pid of the program that has connected, or 0 if that is not known.
  void connected(ProcessId id, int speaker);
  bool is_helper(ProcessId id, int speaker) const {  // As in Tracker.
    return tracker_.is_helper(roster_.processes[id], speaker);
  }
  void committed(ProcessId id) { tracker_.commit(roster_.processes[id]); }
  // libupmi has spoken on that connection.
  void serves_runtime(ProcessId id, bool is_broker) {
    tracker_.note_runtime({id, Protocol::pmix}, is_broker);
  }
  void finalized(ProcessId id);
  void aborted(ProcessId id, int code, std::string_view message) {
    tracker_.abort(roster_.processes[id], code, message);
  }
  void rejected(ProcessId id, std::string_view what);

  // `wanted` gives the barrier's kind, name and members, among which is this process. The process
  // must not be in such a barrier already. Returns nullopt if its requests are ignored, because it
  // has aborted or finalized, or because the job is ending. `collects` is as in Waiting.
  std::optional<BarrierId> enter(ProcessId id, BarrierId wanted,
                                 std::optional<Duration> timeout = {}, bool collects = false);
  // Returns the ticket of the AnswerPmix that follows.
  std::uint64_t ask(ProcessId id, Question question, Patience patience = {});

  // Answer Collect and FetchData.
  void collected(const BarrierId& barrier, std::string data) {
    tracker_.barriers().arrive(barrier, {.pmix = std::move(data)});
  }
  void fetched(Answer answer) { tracker_.requests().fetched(std::move(answer)); }

 private:
  Roster& roster_;
  Tracker& tracker_;
  const HostEnding& ending_;
};

}  // namespace upmi::engine
