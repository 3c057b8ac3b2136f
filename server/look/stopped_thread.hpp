// What ptrace can do with a thread that has stopped, on each kind of processor. Only its
// tracer thread may call these.
#pragma once

#include <cstdint>
#include <optional>

#include "server/look/messages.hpp"

namespace upmi::look {

// Where a call will come back to.
struct ReturnPoint {
  std::uint64_t address = 0;
  std::uint64_t stack_pointer = 0;

  bool operator==(const ReturnPoint&) const = default;
};

class StoppedThread {
 public:
  explicit StoppedThread(int tid) : tid_(tid) {}

  // Without the stack.
  std::optional<Capture> registers() const;

  // The kernel restarts most calls that a stop has cut short, but fails a few, such as epoll_wait.
  // This has those restarted too, unless a signal handler is about to run.
  void hide_interruption() const;
  static bool can_hide_interruption();
  // The timeout of an epoll_wait that this stop has cut short. A restart would begin it anew.
  std::optional<Duration> interrupted_timeout() const;
  // Has that call return as if its time had run out.
  void time_out() const;

  // A debug register sends SIGTRAP when the thread gets there. Returns an errno value, which is
  // EAGAIN if the call has returned already.
  int set_breakpoint(const ReturnPoint& point) const;
  bool breakpoint_fired() const;
  void clear_breakpoint() const;

 private:
  int tid_;
};

}  // namespace upmi::look
