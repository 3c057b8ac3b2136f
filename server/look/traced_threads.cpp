#include "server/look/traced_threads.hpp"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/look/privileged_exec.hpp"
#include "server/look/stopped_thread.hpp"
#include "server/look/surroundings.hpp"
#include "server/look/tracer.hpp"
#include "server/process/proc.hpp"
#include "server/process/threads.hpp"

namespace upmi::look {
namespace {

// For a thread to die of its signal. If it has not by then, a handler was installed just in time.
constexpr std::chrono::seconds time_to_die{5};

int own_child_above(int pid) {
  for (int parent = 0; pid > 1 && (parent = parent_of(pid)) != getpid();) pid = parent;
  return pid;
}

}  // namespace

// Why a thread has stopped.
class TracedThreads::Stop {
 public:
  // Returns nullopt unless the thread is traced by the calling thread, and is stopped.
  static std::optional<Stop> of(int tid) {
    Stop stop;
    if (ptrace(PTRACE_GETSIGINFO, tid, nullptr, &stop.info_) != 0) return std::nullopt;
    return stop;
  }

  // One of PTRACE_EVENT_*, or 0.
  int event() const { return info_.si_code > 0 ? info_.si_code >> 8 : 0; }
  bool is_job_control() const { return event() == PTRACE_EVENT_STOP && info_.si_signo != SIGTRAP; }
  bool is_at_system_call() const {
    return info_.si_signo == SIGTRAP && info_.si_code == (SIGTRAP | 0x80);
  }
  // That the thread is about to get, or 0.
  int signal() const { return event() != 0 || is_at_system_call() ? 0 : info_.si_signo; }

 private:
  siginfo_t info_{};
};

void TracedThreads::attach(int pid) {
  constexpr long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
                           PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC;
  std::string why = "/proc does not show the ranks; mount one that does";
  if (process::proc_shows_own_processes()) {
    if (ptrace(PTRACE_SEIZE, pid, nullptr, options) == 0 || errno == ESRCH) return;
    why = explain_refused_tracing(errno);
  }
  hooks_.fell_short({"trace crashes", "--trace-crashes cannot work: " + why});
}

void TracedThreads::serve_stop(int tid) {
  const std::optional<Stop> stop = Stop::of(tid);
  if (!stop) return;
  if (stop->event() == PTRACE_EVENT_EXEC) return serve_exec(tid);
  Thread& thread = threads_[tid];
  thread.is_stopped_by_signal = false;
  if (thread.sibling != Sibling::free) {
    thread.sibling = Sibling::held_in_stop;
    return;
  }
  if (continue_write(tid, thread, *stop) || hold_if_fatal(tid, *stop)) return;
  if (stop->event() != 0 && stop->event() != PTRACE_EVENT_STOP) return resume(tid, PTRACE_CONT, 0);
  if (thread.loan != Loan::none) {
    thread.loan = Loan::stopped;
    return Tracer::notice_stop(tid);
  }
  if (stop->is_job_control()) return resume(tid, PTRACE_LISTEN, 0);
  if (stop->is_at_system_call()) return resume(tid, PTRACE_CONT, 0);

  // A signal comes unannounced, so on AArch64 its call is never known.
  const std::optional<SystemCall> call = InterruptedCalls().find(tid);
  hide_interruption(thread, call, stop->signal());
  if (call) thread.write = ShortWrite::find(*call, stop->signal());
  if (!thread.write) return resume(tid, PTRACE_CONT, stop->signal());
  thread.write->prepare_call();
  resume(tid, PTRACE_SYSCALL, 0);
}

// The kernel drops an ignored signal at once, but wakes a traced thread for it. A stream of such
// signals must not keep a timeout from ever running out.
void TracedThreads::hide_interruption(Thread& thread, const std::optional<SystemCall>& call,
                                      int signal) {
  const std::optional<TimedWait> earlier = std::exchange(thread.wait, std::nullopt);
  if (!call) return;
  if (const std::optional<Duration> timeout = call->interrupted_timeout()) {
    const auto status = process::ThreadStatus::of({call->tid, call->tid});
    if (signal != 0 && status.catches(signal)) return;  // The call fails, as it would untraced.
    const std::uint64_t sleeps = status.sleeps;
    // Since then, the thread has slept only in that call and in this stop.
    const bool is_same_call =
        earlier && earlier->timeout == *timeout && sleeps - earlier->sleeps <= 2;
    const Instant overdue_at = is_same_call ? earlier->overdue_at : now() + *timeout;
    if (now() >= overdue_at) return call->finish_with(0);
    thread.wait = {*timeout, overdue_at, sleeps};
  }
  call->hide_interruption(signal);
}

// The thread stops as it enters each call, and as it leaves it. Any other stop ends the write.
// Returns whether the thread has been resumed.
bool TracedThreads::continue_write(int tid, Thread& thread, const Stop& stop) {
  if (!thread.write) return false;
  const bool was_in_write = std::exchange(thread.is_in_write, false);
  if (stop.is_at_system_call() && (!was_in_write || thread.write->take_result())) {
    if (was_in_write) thread.write->prepare_call();
    thread.is_in_write = !was_in_write;
    resume(tid, PTRACE_SYSCALL, 0);
    return true;
  }
  thread.write->conclude();
  thread.write.reset();
  if (!stop.is_at_system_call() || thread.loan != Loan::interrupted) return false;
  // The borrower has cut the write short again. It finishes a write only at the stop it asked for.
  resume(tid, PTRACE_CONT, 0);
  return true;
}

void TracedThreads::serve_exec(int pid) {
  // A thread that calls exec takes the place of the main thread.
  unsigned long former_tid = pid;
  ptrace(PTRACE_GETEVENTMSG, pid, nullptr, &former_tid);
  const Loan loan = threads_[pid].loan;
  threads_.erase(static_cast<int>(former_tid));
  threads_[pid] = {.loan = loan == Loan::stopped ? Loan::running : loan};

  if (!may_have_lost_privileges(pid)) return resume(pid, PTRACE_CONT, 0);
  if (prepare_to_exec_again(pid)) {
    threads_.erase(pid);
    ptrace(PTRACE_DETACH, pid, nullptr, nullptr);
    return;
  }
  hooks_.fell_short({"trace crashes, privileges",
                     concat("if ", quote(process::command_name(pid)),
                            " is set-user-ID, it lacks its privileges under --trace-crashes; "
                            "run the job without that option if it needs them")});
  resume(pid, PTRACE_CONT, 0);
}

bool TracedThreads::hold_if_fatal(int tid, const Stop& stop) {
  const int signal = stop.signal();
  const bool may_be_breakpoint = signal == SIGTRAP && threads_[tid].loan != Loan::none;
  if (!is_fault_signal(signal) || may_be_breakpoint) return false;
  // If a fault's signal is blocked or ignored, the kernel has restored its default action by now.
  const auto status = process::ThreadStatus::of({tid, tid});
  if (status.catches(signal) || status.ignores(signal)) return false;
  const auto pid = static_cast<int>(
      process::number_after(read_proc(concat(tid, "/status")), "Tgid:").value_or(0));
  if (pid == 0 || holds_.contains(pid)) return false;

  Hold& hold = holds_[pid] = {tid, signal, now() + longest_hold_};
  for (const int sibling : numbered_entries(concat(pid, "/task"))) {
    if (sibling == tid || ptrace(PTRACE_INTERRUPT, sibling, nullptr, nullptr) != 0) continue;
    threads_[sibling].sibling = Sibling::held;
    hold.siblings.push_back(sibling);
  }
  hooks_.crashed({pid, tid, signal, own_child_above(pid), StoppedThread(tid).registers()});
  return true;
}

void TracedThreads::resume(int tid, PtraceCall::Request request, int signal) {
  Thread& thread = threads_[tid];
  // Any stop uses up a request to stop, so the request is made again.
  if (thread.loan == Loan::interrupted) ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
  thread.is_stopped_by_signal = request == PTRACE_LISTEN;
  ptrace(request, tid, nullptr, long{signal});
}

void TracedThreads::forget(int tid) {
  threads_.erase(tid);
  holds_.erase(tid);
}

// --- Holds

void TracedThreads::release(int pid) {
  const auto found = holds_.find(pid);
  if (found == holds_.end() || found->second.tid == 0) return;
  Hold& hold = found->second;
  ptrace(PTRACE_CONT, std::exchange(hold.tid, 0), nullptr, long{hold.signal});
  hold.until = now() + time_to_die;
}

void TracedThreads::end_hold(int pid) {
  const auto hold = holds_.extract(pid);
  for (const int tid : hold.mapped().siblings) {
    const auto thread = threads_.find(tid);
    if (thread == threads_.end()) continue;
    if (std::exchange(thread->second.sibling, Sibling::free) == Sibling::held_in_stop)
      serve_stop(tid);
  }
}

std::optional<Instant> TracedThreads::deadline() const {
  std::optional<Instant> first;
  for (const auto& [pid, hold] : holds_) first = std::min(first.value_or(hold.until), hold.until);
  return first;
}

void TracedThreads::end_overdue_holds() {
  const auto is_overdue = [](const auto& each) { return each.second.until <= now(); };
  for (auto hold = holds_.end(); (hold = std::ranges::find_if(holds_, is_overdue)) != holds_.end();)
    hold->second.tid != 0 ? release(hold->first) : end_hold(hold->first);
}

// --- Loans

std::optional<long> TracedThreads::serve_borrower(const PtraceCall& call) {
  const auto refuse = [](int error) {
    errno = error;
    return -1L;
  };
  const int tid = call.tid;
  const auto found = threads_.find(tid);
  if (found == threads_.end() || found->second.loan == Loan::none) {
    if (call.request != PTRACE_SEIZE ||
        process::ThreadStatus::of({tid, tid}).tracer != syscall(SYS_gettid)) {
      return std::nullopt;
    }
    threads_[tid].loan = Loan::running;
    return 0;
  }

  Loan& loan = found->second.loan;
  if (call.request == PTRACE_SEIZE) return refuse(EPERM);
  if (call.request == PTRACE_INTERRUPT) {
    if (loan == Loan::stopped) return 0;
    loan = Loan::interrupted;
    return call.make_directly();
  }
  if (loan != Loan::stopped) return refuse(ESRCH);
  if (call.request == PTRACE_SYSCALL) loan = Loan::running;
  if (call.request != PTRACE_CONT && call.request != PTRACE_DETACH) return call.make_directly();

  loan = call.request == PTRACE_CONT ? Loan::running : Loan::none;
  const std::optional<Stop> stop = Stop::of(tid);
  if (!stop) return refuse(ESRCH);
  resume(tid, stop->is_job_control() ? PTRACE_LISTEN : PTRACE_CONT, static_cast<int>(call.data));
  return 0;
}

bool TracedThreads::is_stopped_by_signal(int tid) const {
  const auto found = threads_.find(tid);
  return found != threads_.end() && found->second.is_stopped_by_signal;
}

void TracedThreads::prepare_to_detach() {
  for (const auto& [pid, hold] : holds_) release(pid);
  // A thread that is finishing a write needs its own registers back. Its write stays short.
  for (auto& [tid, thread] : threads_) {
    thread.loan = Loan::none;
    while (thread.write && ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr) == 0) {
      siginfo_t report{};
      if (!Stop::of(tid)) waitid(P_PID, tid, &report, WSTOPPED | WEXITED | WNOWAIT | __WALL);
      const std::optional<Stop> stop = Stop::of(tid);
      if (!stop) break;
      continue_write(tid, thread, *stop);
    }
  }
}

}  // namespace upmi::look
