// The root's part in signals: passes each one down once, and tells what the sender means by it.
#pragma once

#include <csignal>
#include <optional>

#include "server/engine/signal_counter.hpp"

namespace upmi::engine {

// Owned by JobEnding. One signal may be reported by several hosts, and by several routes on each.
class SignalForwarder {
 public:
  explicit SignalForwarder(Outbox& outbox) : outbox_(outbox) {}

  // Returns the event that the signal stands for, if it ends the job or hurries the ending.
  // `ranks_go_on` says whether the ranks are still to get signals.
  std::optional<JobEvent> hear(const Signalled& signalled, bool ranks_go_on) {
    const int signal = signalled.signal;
    const Time now = outbox_.now;
    if (is_job_control(signal)) {
      if (ranks_go_on) set_suspended(signal == SIGTSTP);
      return std::nullopt;
    }
    if (!counter_.is_new(signal, signalled.source, now)) return std::nullopt;
    if (is_keyboard_signal(signal) && first_ctrl_c_at_) {
      if (now - *first_ctrl_c_at_ < limits::keyboard_echo) return std::nullopt;
      explanation_due_ = never;
      return JobEvent::insisted;
    }
    if (is_keyboard_signal(signal)) {
      first_ctrl_c_at_ = now;
      explanation_due_ = now + limits::announcement_delay;
    }
    if (ranks_go_on) outbox_.down.emplace_back(Forward{signal});
    was_interrupted_ |= is_terminating(signal);
    if (is_terminating(signal)) return JobEvent::interrupted;
    warned_at_ = now;
    return std::nullopt;
  }

  void set_suspended(bool suspended) {
    if (std::exchange(suspended_, suspended) == suspended) return;
    outbox_.down.emplace_back(Forward{suspended ? SIGTSTP : SIGCONT});
  }

  // When a warning signal, such as SIGUSR1, was last passed on.
  std::optional<Time> warned_at() const { return warned_at_; }
  bool was_interrupted() const { return was_interrupted_; }

  // A user who has pressed Ctrl-C once, and has not got the prompt back, is told why. This returns
  // true once, when it is time for that.
  bool take_due_explanation() {
    if (outbox_.now < explanation_due_) return false;
    explanation_due_ = never;
    return true;
  }
  Time deadline() const { return explanation_due_; }

 private:
  Outbox& outbox_;
  SignalCounter counter_;
  std::optional<Time> first_ctrl_c_at_;
  std::optional<Time> warned_at_;
  Time explanation_due_ = never;
  bool was_interrupted_ = false;
  bool suspended_ = false;
};

}  // namespace upmi::engine
