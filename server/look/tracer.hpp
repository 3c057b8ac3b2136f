// Stops one thread of a rank for a moment, with ptrace, or keeps a breakpoint in it.
//
// The supervisor is the tracer, since under Yama only an ancestor may be. It seizes the thread and
// sends it no signal, so the kernel lets the thread go on even if upmi is killed meanwhile.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "server/look/stopped_thread.hpp"

namespace upmi::look {

using Deadline = std::chrono::steady_clock::time_point;
inline Deadline now() { return std::chrono::steady_clock::now(); }

class Tracer {
 public:
  explicit Tracer(int tid);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() {
    clear_breakpoint();
    hold_until({});
  }

  // These two return 0 or an errno value, which is ETIMEDOUT if the thread has not stopped in time.
  int while_stopped(const std::function<void(const StoppedThread&)>& work, Deadline deadline);
  int set_breakpoint(const ReturnPoint& point, Deadline deadline);
  // Once it has stopped, it stays so until then. A later call may shorten that.
  void hold_until(Deadline deadline);

  // A breakpoint is gone once it has fired, and when the thread is stopped by a signal.
  bool has_breakpoint() const;
  void clear_breakpoint();

  // For whoever waits for this process's children, and so hears of the traced threads' stops.
  static void notice_stop(int tid);

 private:
  class Session;
  std::shared_ptr<Session> session_;
};

}  // namespace upmi::look
