#include "libupmi/base/waiting.hpp"

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"

namespace upmi {
namespace {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC

Clock::time_point time_of(upmi_deadline deadline) {
  return Clock::time_point(std::chrono::nanoseconds(deadline));
}

sigset_t only_sigpipe() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGPIPE);
  return set;
}

class AllSignalsBlocked {
 public:
  AllSignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  AllSignalsBlocked(const AllSignalsBlocked&) = delete;
  AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;
  ~AllSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

upmi_deadline deadline_after(std::chrono::milliseconds timeout) {
  if (timeout > longest_timeout) return UPMI_NO_DEADLINE;
  timeout = std::max(timeout, std::chrono::milliseconds::zero());
  return std::chrono::nanoseconds(Clock::now().time_since_epoch() + timeout).count();
}

void throw_timed_out() { throw Failure(UPMI_ETIMEDOUT, "the launcher did not answer in time"); }

std::unique_lock<std::timed_mutex> lock_by(std::timed_mutex& mutex, upmi_deadline deadline) {
  if (deadline == UPMI_NO_DEADLINE) return std::unique_lock(mutex);
  // By the system's clock, since ThreadSanitizer does not follow a wait by the other.
  std::unique_lock lock(mutex,
                        std::chrono::system_clock::now() + (time_of(deadline) - Clock::now()));
  if (!lock) throw_timed_out();
  return lock;
}

bool is_ready(int fd, short events, upmi_deadline deadline) {
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(time_of(deadline) - Clock::now()).count();
    pollfd watched{fd, events, 0};
    const int ready = poll(&watched, 1, static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX)));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) throw SystemError("wait for the launcher");
    if (left <= 0) return false;
  }
}

void await_ready(int fd, short events, upmi_deadline deadline) {
  if (!is_ready(fd, events, deadline)) throw_timed_out();
}

void run_detached(std::function<void()> body) {
  const AllSignalsBlocked inherited_by_the_thread;
  std::thread(std::move(body)).detach();
}

void call_foreign(upmi_deadline deadline, std::function<void()> call) {
  const Uncancellable uncancellable;
  if (deadline == UPMI_NO_DEADLINE) {
    const SigpipeShield shield;
    call();
    return;
  }
  struct Outcome {
    std::mutex mutex;
    std::condition_variable changed;
    bool done = false;
    upmi_error error{};
  };
  const auto outcome = std::make_shared<Outcome>();
  run_detached([outcome, call = std::move(call)] {
    guarded(&outcome->error, call);
    const std::lock_guard lock(outcome->mutex);
    outcome->done = true;
    outcome->changed.notify_one();
  });
  std::unique_lock lock(outcome->mutex);
  if (!outcome->changed.wait_until(lock, time_of(deadline), [&] { return outcome->done; })) {
    throw_timed_out();
  }
  if (outcome->error.status != UPMI_OK) throw Failure(outcome->error.status, outcome->error.text);
}

SigpipeShield::SigpipeShield() {
  const sigset_t sigpipe = only_sigpipe();
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
  was_blocked_ = sigismember(&before, SIGPIPE) == 1;
}

SigpipeShield::~SigpipeShield() {
  if (was_blocked_) return;
  const sigset_t sigpipe = only_sigpipe();
  const timespec at_once{};
  sigtimedwait(&sigpipe, nullptr, &at_once);
  pthread_sigmask(SIG_UNBLOCK, &sigpipe, nullptr);
}

}  // namespace upmi
