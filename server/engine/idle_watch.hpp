// Finds the moment at which one host has no more use for a respite, and sends Idle up.
#pragma once

#include <algorithm>

#include "server/engine/barriers.hpp"

namespace upmi::engine {

// Owned by HostEnding. A rank that has saved its work and called MPI_Finalize may wait there for
// a rank that is dead. Such a rank is *stranded*: more time is of no use to it.
class IdleWatch {
 public:
  IdleWatch(const Roster& roster, const Barriers& barriers, Outbox& outbox)
      : roster_(roster), barriers_(barriers), outbox_(outbox) {}

  // A rank that is in a barrier already may be saving its work in a signal handler. It counts as
  // stranded only from `handlers_done_at` on.
  void begin(Respite respite, Time handlers_done_at = never) {
    respite_ = respite;
    step_ = Step::awaiting_ranks;
    began_ = outbox_.now;
    handlers_done_at_ = handlers_done_at;
  }

  // For when a host or the judge is lost, whose ranks no Departure tells of.
  void doom_all_barriers() { all_doomed_ = true; }

  // Call after any news. Returns whether it has added an action.
  bool check() {
    const auto is_done = [this](const Process& each) { return is_gone_or_stranded(each); };
    if (step_ != Step::awaiting_ranks || !std::ranges::all_of(roster_.processes, is_done)) {
      return false;
    }
    step_ = Step::awaiting_background;
    outbox_.actions.emplace_back(AwaitBackground{respite_});
    return true;
  }

  // The answer to AwaitBackground.
  void note_idle(Respite respite) {
    if (step_ != Step::awaiting_background || respite != respite_) return;
    step_ = Step::over;
    outbox_.up.emplace_back(Idle{respite});
  }

  bool is_over() const { return step_ == Step::over; }
  Time deadline() const {
    return step_ == Step::awaiting_ranks && outbox_.now < handlers_done_at_ ? handlers_done_at_
                                                                            : never;
  }

 private:
  enum class Step : std::uint8_t { none, awaiting_ranks, awaiting_background, over };

  bool is_gone_or_stranded(const Process& process) const {
    const auto strands = [&](const Wait& wait) {
      return (wait.since > began_ || outbox_.now >= handlers_done_at_) &&
             process.is_held_by(wait) && (all_doomed_ || barriers_.is_doomed(wait.in));
    };
    return !process.running() || process.complaint || std::ranges::any_of(process.waits, strands);
  }

  const Roster& roster_;
  const Barriers& barriers_;
  Outbox& outbox_;
  Respite respite_ = Respite::after_success;
  Step step_ = Step::none;
  Time began_{};
  Time handlers_done_at_ = never;
  bool all_doomed_ = false;
};

}  // namespace upmi::engine
