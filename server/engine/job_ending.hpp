// The root's part in ending a job: from the first fault to the verdict.
#pragma once

#include <optional>

#include "server/engine/signal_forwarder.hpp"
#include "server/engine/stack_queries.hpp"
#include "server/engine/survivors.hpp"
#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

// Plays the first two tables of ending.hpp. It owns the job's phase and the evidence for the
// verdict. The Judge owns it, and gives it the messages that bear on the ending. Each of those
// speaks for the whole job. Its orders and the verdict go into the outbox.
class JobEnding {
 public:
  JobEnding(const Rules& rules, StackQueries& queries, Outbox& outbox)
      : rules_(rules), queries_(queries), outbox_(outbox) {}

  void hear(const Fault& fault);
  void hear(const Signalled& signalled);
  void hear(const Idle& idle);
  void hear(const Frozen& frozen);
  void hear(Summary summary);  // Gives the verdict.
  void note_survivor() { evidence_.any_survived = true; }
  void all_ranks_exited();

  // Acts on whatever is due at `outbox.now`.
  void advance();
  Time deadline() const;

  JobPhase phase() const { return phase_; }
  bool ranks_go_on() const { return phase_ <= JobPhase::winding_down; }

 private:
  // `cause` becomes the trigger, if this is the event that ends the job.
  void move_on(JobEvent event, const Cause& cause = {});
  std::optional<Duration> time_in(JobPhase phase) const;
  void begin_phase();
  void order(HostEvent event);

  void outlive(const Fault& death);
  void tolerate(const Cause& failure);
  void limit_winding_down();
  void explain_wait();
  void look_for_finalizers();
  bool was_terminated() const;
  bool may_answer_warning() const;
  std::optional<Duration> time_to_exit() const;
  std::optional<Duration> time_to_wind_down() const;

  const Rules& rules_;
  StackQueries& queries_;
  Outbox& outbox_;
  JobPhase phase_ = JobPhase::running;
  Time ran_until_{};  // When the job left its first phase.
  Time phase_deadline_ = never;
  rules::Evidence evidence_;
  SignalForwarder signals_{outbox_};
  Survivors survivors_{rules_, outbox_};
  Time next_finalizer_query_ = never;
};

}  // namespace upmi::engine
