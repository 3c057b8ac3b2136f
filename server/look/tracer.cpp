#include "server/look/tracer.hpp"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <condition_variable>
#include <csignal>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "server/look/interrupted_calls.hpp"
#include "server/look/shared_ptrace.hpp"
#include "server/look/short_write.hpp"

namespace upmi::look {
namespace {

using namespace std::chrono_literals;

using Lock = std::unique_lock<std::mutex>;

// Values of si_code.
constexpr int interrupt_stop = PTRACE_EVENT_STOP << 8 | SIGTRAP;
constexpr int system_call_stop = SIGTRAP | 0x80;

constexpr std::chrono::microseconds shortest_nap = 50us;
constexpr std::chrono::microseconds longest_nap = 50ms;

bool is_at_system_call(const siginfo_t& stop) {
  return stop.si_signo == SIGTRAP && stop.si_code == system_call_stop;
}

// What notice_stop() wakes, by the id of the traced thread. It is never destroyed, since tracer
// threads may outlive main().
struct Wakeups {
  using Table = std::multimap<int, std::condition_variable*>;

  std::mutex mutex;
  Table by_tid;

  static Wakeups& get() {
    static auto* const all = new Wakeups;
    return *all;
  }
};

}  // namespace

// Only the thread that has attached may use ptrace, and it can detach only when the traced thread
// stops, however long that takes. So each attachment has a tracer thread, which nobody waits for.
// Nothing on that thread may throw: the rank's thread would be left with its breakpoint.
class Tracer::Session : public std::enable_shared_from_this<Session> {
 public:
  explicit Session(int tid) : tid_(tid) {
    const std::lock_guard lock(Wakeups::get().mutex);
    wakeup_ = Wakeups::get().by_tid.emplace(tid, &changed_);
  }
  ~Session() {
    const std::lock_guard lock(Wakeups::get().mutex);
    Wakeups::get().by_tid.erase(wakeup_);
  }

  int run(const std::function<void(const StoppedThread&)>& work, Instant deadline) {
    std::unique_lock lock(mutex_);
    if (!attached_) {
      try {
        std::thread([self = shared_from_this()] { self->attach(); }).detach();
      } catch (const std::system_error&) {
        return EAGAIN;
      }
    }
    attached_ = true;
    work_ = &work;
    error_ = 0;
    changed_.notify_all();
    const bool done = changed_.wait_until(lock, deadline, [&] { return work_ == nullptr; });
    work_ = nullptr;
    return done ? error_ : ETIMEDOUT;
  }

  void hold_until(Instant deadline) {
    const std::lock_guard lock(mutex_);
    held_until_ = deadline;
    changed_.notify_all();
  }

  // Only from within run().
  void note_breakpoint() { breakpoint_ = Breakpoint::set; }

  bool has_breakpoint() {
    const std::lock_guard lock(mutex_);
    return breakpoint_ == Breakpoint::set;
  }

  void clear_breakpoint() {
    const std::lock_guard lock(mutex_);
    if (breakpoint_ == Breakpoint::set) breakpoint_ = Breakpoint::unwanted;
    changed_.notify_all();
  }

 private:
  // `fired`: its SIGTRAP is still to come, and would kill the rank if nobody were there to take it.
  enum class Breakpoint : std::uint8_t { none, set, unwanted, fired };

  // The body of the tracer thread.
  void attach() {
    std::unique_lock lock(mutex_);
    if (work_ != nullptr) {
      const bool seized = shared_ptrace(PTRACE_SEIZE, tid_, 0, PTRACE_O_TRACESYSGOOD) == 0;
      const int error = seized ? follow(lock) : errno;
      if (work_ != nullptr) error_ = error;
    }
    attached_ = false;
    work_ = nullptr;
    breakpoint_ = Breakpoint::none;
    calls_ = {};
    changed_.notify_all();
  }

  // Returns once it has detached, or with an errno value.
  int follow(Lock& lock) {
    std::optional<siginfo_t> stop = await_stop(lock, true);
    while (stop) {
      const int signal = serve_stop(*stop, lock);
      const bool may_have_cut = stop->si_code == interrupt_stop || signal != 0;
      const auto call = may_have_cut ? calls_.find(tid_) : std::nullopt;
      if (auto cut = call ? ShortWrite::find(*call, signal) : std::nullopt) {
        stop = finish(*cut, lock);
        continue;
      }
      if (call) call->hide_interruption(signal);
      const bool stay = breakpoint_ != Breakpoint::none;
      shared_ptrace(stay ? PTRACE_CONT : PTRACE_DETACH, tid_, 0, long{signal});
      if (!stay) return 0;
      stop = await_stop(lock, true);
    }
    return ESRCH;
  }

  // Returns nullopt if the thread is gone. The loop's waitpid() takes the reports of stops away, so
  // this asks ptrace instead.
  std::optional<siginfo_t> await_stop(Lock& lock, bool may_interrupt) {
    for (auto nap = shortest_nap;; nap = std::min(2 * nap, longest_nap)) {
      siginfo_t info{};
      if (shared_ptrace(PTRACE_GETSIGINFO, tid_, 0, &info) == 0) return info;
      if (waitid(P_PID, tid_, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0)
        return std::nullopt;
      if (may_interrupt && (work_ != nullptr || breakpoint_ == Breakpoint::unwanted)) {
        may_interrupt = false;
        nap = shortest_nap;
        calls_.expect_stop(tid_);
        shared_ptrace(PTRACE_INTERRUPT, tid_, 0, 0);
      }
      changed_.wait_for(lock, nap);
    }
  }

  // Returns the stop that the thread is in afterwards. A signal ends the transfer, as it would
  // have.
  std::optional<siginfo_t> finish(ShortWrite& cut, Lock& lock) {
    std::optional<siginfo_t> stop;
    const auto next_stop = [&] {
      shared_ptrace(PTRACE_SYSCALL, tid_, 0, 0);
      stop = await_stop(lock, false);
      return stop && is_at_system_call(*stop);
    };
    // It stops as it enters a call, and as it leaves it.
    const auto make_call = [&] {
      const bool has_entered = next_stop();
      return has_entered && next_stop();
    };
    do {
      cut.prepare_call();
    } while (make_call() && cut.take_result());
    cut.conclude();
    return stop;
  }

  // Returns the signal that the thread is to get.
  int serve_stop(const siginfo_t& info, Lock& lock) {
    const StoppedThread thread(tid_);
    const bool is_event = info.si_code >> 8 == PTRACE_EVENT_STOP;
    const bool is_job_control = is_event && info.si_signo != SIGTRAP;
    const bool is_our_trap = breakpoint_ != Breakpoint::none && is_breakpoint_trap(info);

    if (breakpoint_ != Breakpoint::none) {
      const bool fired = breakpoint_ == Breakpoint::fired || thread.breakpoint_fired();
      if (fired || is_our_trap || breakpoint_ == Breakpoint::unwanted) {
        thread.clear_breakpoint();
        breakpoint_ = fired && !is_our_trap ? Breakpoint::fired : Breakpoint::none;
      }
    }
    for (bool again = breakpoint_ != Breakpoint::fired; again;) {
      if (work_ != nullptr) do_work(thread);
      again = now() < held_until_;
      if (again) changed_.wait_until(lock, Instant(held_until_));
    }
    // Only detaching leaves it stopped in a way that SIGCONT undoes.
    if (is_job_control && breakpoint_ == Breakpoint::set) {
      thread.clear_breakpoint();
      breakpoint_ = Breakpoint::none;
    }
    return is_event || is_at_system_call(info) || is_our_trap ? 0 : info.si_signo;
  }

  void do_work(const StoppedThread& thread) {
    try {
      (*std::exchange(work_, nullptr))(thread);
    } catch (const std::exception&) {
      error_ = ENOMEM;
    }
    changed_.notify_all();
  }

  const int tid_;
  Wakeups::Table::iterator wakeup_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool attached_ = false;
  const std::function<void(const StoppedThread&)>* work_ = nullptr;
  int error_ = 0;
  Instant held_until_{};
  Breakpoint breakpoint_ = Breakpoint::none;
  InterruptedCalls calls_;
};

Tracer::Tracer(int tid) : session_(std::make_shared<Session>(tid)) {}

int Tracer::while_stopped(const std::function<void(const StoppedThread&)>& work, Instant deadline) {
  return session_->run(work, deadline);
}

int Tracer::set_breakpoint(const ReturnPoint& point, Instant deadline) {
  int refusal = 0;
  const int error = while_stopped(
      [&](const StoppedThread& thread) {
        refusal = thread.set_breakpoint(point);
        if (refusal == 0) session_->note_breakpoint();
      },
      deadline);
  return error != 0 ? error : refusal;
}

void Tracer::hold_until(Instant deadline) { session_->hold_until(deadline); }

bool Tracer::has_breakpoint() const { return session_->has_breakpoint(); }

void Tracer::clear_breakpoint() { session_->clear_breakpoint(); }

// A wakeup that comes too early is lost, and costs one nap.
void Tracer::notice_stop(int tid) {
  Wakeups& wakeups = Wakeups::get();
  const std::lock_guard lock(wakeups.mutex);
  for (auto [each, end] = wakeups.by_tid.equal_range(tid); each != end; ++each) {
    each->second->notify_all();
  }
}

}  // namespace upmi::look
