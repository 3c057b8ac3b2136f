// The system call that a ptrace stop has cut short, on each kind of processor.
//
// On x86-64 the registers tell that call, and the kernel restarts it on request. AArch64's kernel
// has forgotten the call by the time of the stop, and the result has replaced the first argument.
// So there only a call that /proc has shown just before the stop can be repaired, and the tracer
// sets the thread back by itself.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "libupmi/base/duration.hpp"
#include "server/look/registers.hpp"
#include "server/process/threads.hpp"

namespace upmi::look {

// A copy of a thread's registers at the end of a system call. Only the tracer thread may use it,
// and only while the traced thread is stopped.
struct SystemCall {
  using Arguments = std::array<std::uint64_t, 6>;

  int tid = 0;
  long number = 0;
  Arguments arguments{};
  std::int64_t result = 0;
  KernelRegisters registers{};

  // Puts the thread back at the end of this call, with that result.
  void finish_with(std::int64_t new_result) const;
  // Sets the thread up to make a call from the same instruction when it goes on.
  void prepare(long new_number, const Arguments& new_arguments) const;
  // At the stop that ends the prepared call. Returns -ESRCH if the thread is gone.
  std::int64_t read_result() const;

  // The kernel restarts most calls that a stop has cut short, but fails a few, such as epoll_wait.
  // This has those restarted too, unless a signal handler is about to run. `signal` is what the
  // thread has stopped for, or 0. The thread should go on at once.
  void hide_interruption(int signal) const;
  // The timeout of an epoll_wait that was interrupted. A restart would begin it anew.
  std::optional<Duration> interrupted_timeout() const;
};

// Finds the calls that the stops of one thread cut short. Its tracer owns it, and calls it on the
// tracer thread.
class InterruptedCalls {
 public:
  // A tracer that asks for a stop calls this just before.
  void expect_stop(int tid);
  // The call at whose end the thread has stopped, if that is known.
  std::optional<SystemCall> find(int tid);

 private:
  struct Sleep {
    std::uint64_t count = 0;  // Of the thread's sleeps so far.
    process::Halt halt;
  };

  std::optional<Sleep> sleep_;  // Just before the stop. Only AArch64 needs it.
};

}  // namespace upmi::look
