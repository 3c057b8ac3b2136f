// Tells a new signal from another copy of the last one.
#pragma once

#include <map>

#include "server/engine/actions.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {

// A signal that was sent once is seen at most once by each source. So the highest count of any
// source is the number of signals that were sent.
class SignalCounter {
 public:
  bool is_new(int signal, int source, Time now) {
    Count& count = counts_[signal];
    // A late copy of Ctrl-C must never pass for a second Ctrl-C, so those counts do not expire.
    if (!is_terminating(signal) && now - count.last_copy > limits::signal_echo) count = {};
    count.last_copy = now;
    if (++count.by_source[source] <= count.sent) return false;
    ++count.sent;
    return true;
  }

 private:
  struct Count {
    std::map<int, int> by_source;
    int sent = 0;
    Time last_copy{};
  };

  std::map<int, Count> counts_;  // By signal.
};

}  // namespace upmi::engine
