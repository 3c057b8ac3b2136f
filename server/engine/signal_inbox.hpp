// Gives one host's ranks each signal exactly once, whichever routes it comes by.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>

#include "server/engine/signal_counter.hpp"

namespace upmi::engine {

// A scheduler signals a job's hosts and processes one after another, and may signal the ranks too.
// So inside a scheduler's job, a signal from the judge or the front is held for `skew`, or until
// the supervisor's own copy has told whether the ranks have it.
class SignalInbox {
 public:
  SignalInbox(Duration skew, std::function<void(SignalRanks)> deliver)
      : skew_(skew), deliver_(std::move(deliver)) {}

  void receive(int signal, SignalRoute route, Time now) {
    has_own_sigterm_ |= route != SignalRoute::judge && signal == SIGTERM;
    if (counter_.is_new(signal, static_cast<int>(route), now) && is_wanted(signal)) {
      held_.push_back({signal, now + skew_});
    }
    const auto held = std::ranges::find(held_, signal, &Held::signal);
    if (route != SignalRoute::judge && route != SignalRoute::front && held != held_.end()) {
      held_.erase(held);
      deliver_({signal, route == SignalRoute::every_process});
    }
    advance(now);
  }

  void advance(Time now) {
    for (; deadline() <= now; held_.pop_front()) deliver_({held_.front().signal});
  }
  Time deadline() const { return held_.empty() ? never : held_.front().until; }

  // Whether a SIGTERM was sent to this very host, and not only passed on by the judge.
  bool has_own_sigterm() const { return has_own_sigterm_; }

 private:
  struct Held {
    int signal = 0;
    Time until{};
  };

  // A further signal to end would disturb ranks that are saving their work. The exception is a
  // first SIGTERM, which is the only such signal that many programs handle.
  bool is_wanted(int signal) {
    if (!is_terminating(signal)) return true;
    if (last_terminating_ == SIGTERM || (last_terminating_ != 0 && signal != SIGTERM)) return false;
    last_terminating_ = signal;
    return true;
  }

  Duration skew_;
  std::function<void(SignalRanks)> deliver_;
  SignalCounter counter_;
  std::deque<Held> held_;
  int last_terminating_ = 0;
  bool has_own_sigterm_ = false;
};

}  // namespace upmi::engine
