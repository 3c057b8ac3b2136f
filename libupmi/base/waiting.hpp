// Deadlines, for our own sockets and for foreign calls that know of none.
#pragma once

#include <pthread.h>
#include <upmi/plugin.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <mutex>

namespace upmi {

// A century. Any longer one means no deadline.
constexpr std::chrono::milliseconds longest_timeout = std::chrono::hours(876'000);

upmi_deadline deadline_after(std::chrono::milliseconds timeout);

[[noreturn]] void throw_timed_out();

// Takes the lock, or throws at the deadline.
std::unique_lock<std::timed_mutex> lock_by(std::timed_mutex& mutex, upmi_deadline deadline);

// Whether `fd` has one of the poll `events`, or an error, by the deadline.
bool is_ready(int fd, short events, upmi_deadline deadline);

// The same, but throws at the deadline.
void await_ready(int fd, short events, upmi_deadline deadline);

// Runs `body` on a detached thread, which takes none of the program's signals.
void run_detached(std::function<void()> body);

// With a deadline, `call` runs on a thread that is abandoned when time is up. So it must own
// whatever it touches.
void call_foreign(upmi_deadline deadline, std::function<void()> call);

// While it lives, pthread_cancel waits: its unwinding could not pass a C boundary.
class Uncancellable {
 public:
  Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  Uncancellable(const Uncancellable&) = delete;
  Uncancellable& operator=(const Uncancellable&) = delete;
  ~Uncancellable() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

// While it lives, a write to a broken pipe from this thread merely fails.
class SigpipeShield {
 public:
  SigpipeShield();
  SigpipeShield(const SigpipeShield&) = delete;
  SigpipeShield& operator=(const SigpipeShield&) = delete;
  ~SigpipeShield();

 private:
  bool was_blocked_;
};

}  // namespace upmi
