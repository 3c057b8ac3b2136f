// Stops one thread of a rank for a moment, with ptrace, or keeps a breakpoint in it.
//
// The supervisor is the tracer, since under Yama only an ancestor may be. It seizes the thread and
// sends it no signal, so the kernel lets the thread go on even if upmi is killed meanwhile.
#pragma once

#include <functional>
#include <memory>

#include "server/look/sample.hpp"
#include "server/look/stopped_thread.hpp"

namespace upmi::look {

// While it is attached, a Tracer has a tracer thread, which makes all its ptrace calls and outlives
// it until the rank's thread is let go. ProcessSampler and the breakpoints call it, from any
// thread.
class Tracer {
 public:
  explicit Tracer(int tid);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() {
    clear_breakpoint();
    hold_until({});
  }

  // `work` runs on the tracer thread. These two return 0 or an errno value, which is ETIMEDOUT if
  // the thread has not stopped in time.
  int while_stopped(const std::function<void(const StoppedThread&)>& work, Instant deadline);
  int set_breakpoint(const ReturnPoint& point, Instant deadline);
  // Once the thread has stopped, it stays stopped until then. A later call may shorten that.
  void hold_until(Instant deadline);

  // A breakpoint is gone once it has fired, and when the thread is stopped by a signal.
  bool has_breakpoint() const;
  void clear_breakpoint();

  // Wakes the tracer thread of `tid`, which otherwise polls for the stop.
  static void notice_stop(int tid);

 private:
  class Session;
  std::shared_ptr<Session> session_;
};

}  // namespace upmi::look
