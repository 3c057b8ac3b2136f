// What CrashTracer does at each stop of a thread that it traces.
//
//   The thread stops for           and then
//   a fault that will end it       is held, with its whole process, until release()
//   any other signal               gets the signal. If it ignores it, its system call goes on
//   SIGSTOP or Ctrl-Z              stays stopped until SIGCONT
//   a fork or a new thread         goes on. The kernel attaches the new thread
//   an exec                        goes on, untraced if the program is set-user-ID
//
// While a Tracer has borrowed the thread, the second and third are left to that Tracer.
#pragma once

#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "server/job/remark.hpp"
#include "server/look/interrupted_calls.hpp"
#include "server/look/sample.hpp"
#include "server/look/shared_ptrace.hpp"
#include "server/look/short_write.hpp"

namespace upmi::look {

struct TracedCrash {
  int pid = 0;
  int tid = 0;
  int signal = 0;
  int ancestor = 0;  // The child of this process that it is, or descends from.
  std::optional<Capture> registers;
};

// Owns the state of each traced thread. Only the tracer thread may use it.
class TracedThreads {
 public:
  struct Hooks {
    std::function<void(const TracedCrash&)> crashed;
    std::function<void(const Remark&)> fell_short;  // Tracing cannot work, or changes a program.
  };

  TracedThreads(Duration longest_hold, Hooks hooks)
      : longest_hold_(longest_hold), hooks_(std::move(hooks)) {}

  void attach(int pid);
  // These two also take threads that are not traced here.
  void serve_stop(int tid);
  void forget(int tid);

  void release(int pid);
  std::optional<Instant> deadline() const;
  void end_overdue_holds();

  // See shared_ptrace.hpp. Returns nullopt if the call is not about a thread that is traced here.
  std::optional<long> serve_borrower(const PtraceCall& call);
  bool is_stopped_by_signal(int tid) const;

  // Leaves each thread so that it can go on without a tracer.
  void prepare_to_detach();

 private:
  enum class Loan : std::uint8_t {
    none,
    running,
    interrupted,  // The borrower waits for a stop.
    stopped,      // The borrower has this stop, and ends it.
  };
  enum class Sibling : std::uint8_t {
    free,
    held,          // Another thread of its process has crashed.
    held_in_stop,  // And it has a stop that has yet to be served.
  };
  // An epoll_wait that has been restarted.
  struct TimedWait {
    Duration timeout{};
    Instant overdue_at;
    std::uint64_t sleeps = 0;  // The thread's, at its last stop.
  };
  struct Thread {
    Loan loan = Loan::none;
    Sibling sibling = Sibling::free;
    bool is_stopped_by_signal = false;
    std::optional<ShortWrite> write;  // That the thread is being made to finish.
    bool is_in_write = false;
    std::optional<TimedWait> wait;
  };
  // The other threads of a crashed process stay stopped until they die. Otherwise they could exit
  // meanwhile, and turn the crash into a success.
  struct Hold {
    int tid = 0;  // 0 once the thread has been given its signal.
    int signal = 0;
    Instant until;
    std::vector<int> siblings;
  };
  class Stop;

  static void hide_interruption(Thread& thread, const std::optional<SystemCall>& call, int signal);
  bool continue_write(int tid, Thread& thread, const Stop& stop);
  void serve_exec(int pid);
  bool hold_if_fatal(int tid, const Stop& stop);
  void resume(int tid, PtraceCall::Request request, int signal);
  void end_hold(int pid);

  Duration longest_hold_;
  Hooks hooks_;
  std::unordered_map<int, Thread> threads_;
  std::map<int, Hold> holds_;  // By pid.
};

}  // namespace upmi::look
