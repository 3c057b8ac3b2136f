// Signals, as events. The front and the supervisor both keep them blocked.
#pragma once

#include <csignal>
#include <functional>

#include "server/io/loop.hpp"
#include "server/job/signals.hpp"

namespace upmi::io {

// Blocks what a launcher handles, and returns that set. INT and HUP stay ignored if they were,
// as under nohup.
const sigset_t& block_launcher_signals();

// The front passes a signal on inside a real-time one, so that the supervisor can tell it from a
// copy that it got directly, as happens when a batch system signals every process.
void pass_to_supervisor(int pid, int signal, SignalRoute route = SignalRoute::front,
                        int sender = 0);

// Makes the front's death an event for this process.
void watch_front(int front_pid);

class Signals {
 public:
  struct Handlers {
    std::function<void(int signal, SignalRoute route)> signalled;
    std::function<void()> child_exited;
    std::function<void()> front_lost;
    // Whether this sender of a signal is one that signals all processes of a job.
    std::function<bool(int pid)> manages_job;
    // Comes before `signalled` for a SIGTERM from process 1, which is how a host's shutdown begins.
    std::function<void()> shutting_down = [] {};
  };

  Signals(Loop& loop, Handlers handlers);

 private:
  void read();

  Handlers handlers_;
  Descriptor fd_;
  Poll poll_;
};

// While this exists, a terminating signal or the front's death ends this process. It is for
// calls that block outside the loop, before there are ranks.
class Interruptible {
 public:
  Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  sigset_t signals_{};
};

}  // namespace upmi::io
