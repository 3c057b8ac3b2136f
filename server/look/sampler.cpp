#include "server/look/sampler.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/look/calls.hpp"
#include "server/look/perf_sample.hpp"
#include "server/process/proc.hpp"

namespace upmi::look {
namespace {

using namespace std::chrono_literals;
using process::Halt;
using process::ThreadStatus;

constexpr std::size_t stack_bytes = std::size_t{32} << 10;
constexpr std::size_t red_zone = 128;
// For a thread that neither sleeps nor computes, but works in the kernel.
constexpr std::int64_t most_system_ticks = 15;
constexpr auto time_to_catch_asleep = 60ms;
constexpr auto a_few_ticks = 30ms;

Activity activity_in(char state) {
  switch (state) {
    case 'R':
      return Activity::running;
    case 'D':
      return Activity::in_io;
    case 'T':
      return Activity::stopped;
    case 't':
      return Activity::debugged;
    case 'S':
    case 'I':
      return Activity::sleeping;
    default:
      return Activity::exited;
  }
}

void copy_stack(int tid, Capture& capture) {
  capture.stack_address = capture.registers[stack_pointer].value_or(0) - red_zone;
  capture.stack.resize(stack_bytes);
  const iovec here{capture.stack.data(), stack_bytes};
  const iovec there{reinterpret_cast<void*>(capture.stack_address), stack_bytes};
  capture.stack.resize(std::max<ssize_t>(process_vm_readv(tid, &here, 1, &there, 1, 0), 0));
}

bool is_own_thread(int tid) { return access(concat("/proc/self/task/", tid).c_str(), F_OK) == 0; }

bool reads_pipe_or_socket(const Thread& thread, const Halt& halt) {
  // These return with the first byte, so a call that still sleeps has taken none.
  if (halt.call == SYS_recvfrom) return (halt.arguments[3] & MSG_WAITALL) == 0;
  if (halt.call == SYS_recvmsg) return (halt.arguments[2] & MSG_WAITALL) == 0;
  struct stat file {};
  return halt.call == SYS_read &&
         stat(concat("/proc/", thread.id.pid, "/fd/", halt.arguments[0]).c_str(), &file) == 0 &&
         (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode));
}

// The time limit of an epoll_wait starts anew after a stop. Nobody minds if it is tiny, or if it is
// the 25 or 35 minutes of a progress thread.
bool minds_restart(const Halt& halt) {
  const std::chrono::milliseconds limit{static_cast<std::int32_t>(halt.arguments[3])};
  return halt.is_epoll() &&
         (!StoppedThread::can_hide_interruption() || (limit > 100ms && limit < 20min));
}

// Such a call goes on after the stop as if nothing had happened.
bool may_stop(const Thread& thread) {
  if (thread.activity == Activity::stopped) return true;
  if (thread.activity != Activity::sleeping || !thread.halt) return false;
  if (thread.halt->is_a_wait()) return !minds_restart(*thread.halt);
  return StoppedThread::can_hide_interruption() && reads_pipe_or_socket(thread, *thread.halt);
}

bool has_all_registers(const Capture& capture) { return capture.registers.front().has_value(); }

bool may_gain(const Thread& thread) {
  if (!thread.capture || thread.stack.complete) return false;
  if (!thread.halt) return true;
  // A socket can have a time limit too, which does not show. Further callers are not worth that.
  const bool may_have_limit = thread.halt->is_epoll() || !thread.halt->is_a_wait();
  const bool has_caller = read_call(thread.stack).caller < thread.stack.entries.size();
  const bool is_stopped = thread.activity == Activity::stopped;
  return !has_all_registers(*thread.capture) && may_stop(thread) &&
         (is_stopped || !may_have_limit || !has_caller);
}

}  // namespace

struct Sampler::Attempt {
  struct Reading {
    Deadline at;
    ThreadStatus status;
    std::int64_t user_ticks = 0;
    std::int64_t system_ticks = 0;
  };

  // Whether the thread is all but certainly outside any system call that a stop would cut short.
  bool is_calm(const Reading& current) {
    if (!first) first = current;
    if (!awake_since || awake_since->status.sleeps != current.status.sleeps) awake_since = current;
    if (!idle_since || idle_since->status.sleeps != current.status.sleeps ||
        idle_since->system_ticks != current.system_ticks) {
      idle_since = current;
    }
    const bool computes = current.user_ticks > awake_since->user_ticks;
    // The scheduler takes a CPU away a few times in a tick, and sched_yield() far more often.
    const auto turns =
        static_cast<std::int64_t>(current.status.preemptions - awake_since->status.preemptions);
    const bool yields = turns > 20 * (1 + current.system_ticks - awake_since->system_ticks);
    // On a crowded host, it would take seconds to get a tick of time.
    const bool had_short_turn = current.at - idle_since->at >= a_few_ticks &&
                                current.status.preemptions > idle_since->status.preemptions;
    // One that polls with tiny sleeps is hard to catch in one, above all on a busy host.
    const bool polls = StoppedThread::can_hide_interruption() && !slept_in_transfer &&
                       current.at - first->at >= time_to_catch_asleep &&
                       current.status.sleeps > first->status.sleeps;
    return computes || yields || had_short_turn || polls;
  }

  Thread* thread = nullptr;
  bool insists = false;
  bool slept_in_transfer = false;
  std::shared_ptr<PerfSample> perf;
  std::optional<Reading> first;
  std::optional<Reading> awake_since;
  std::optional<Reading> idle_since;  // Its time in the kernel has not grown since.
};

std::shared_ptr<Tracer> Sampler::tracer_of(int tid) {
  std::shared_ptr<Tracer>& tracer = tracers_[tid];
  if (!tracer) tracer = std::make_shared<Tracer>(tid);
  return tracer;
}

void Sampler::sample_all(Deadline deadline, Deadline hold_until, bool passive) {
  hold_until_ = passive ? Deadline{} : hold_until;
  passive_ = passive;
  threads.clear();
  obstacle.reset();
  const std::vector<int> tids = numbered_entries(concat(pid_, "/task"));
  for (const int tid : tids) threads.push_back({{pid_, tid}});
  const auto is_gone = [&](const auto& each) { return std::ranges::count(tids, each.first) == 0; };
  std::erase_if(remembered_, is_gone);
  std::erase_if(tracers_, is_gone);

  std::vector<Attempt> attempts;
  for (Thread& thread : threads) attempts.push_back({&thread});
  sample(std::move(attempts), deadline);
  std::erase_if(threads, [](const Thread& each) { return each.activity == Activity::exited; });
}

bool Sampler::is_worth_sampling_again() const {
  return !obstacle && std::ranges::any_of(threads, may_gain);
}

void Sampler::sample_again(Deadline deadline) {
  std::vector<Attempt> attempts;
  for (Thread& thread : threads) {
    if (!may_gain(thread)) continue;
    tracer_of(thread.id.tid)->hold_until({});
    attempts.push_back({&thread, true});
  }
  sample(std::move(attempts), deadline);
}

void Sampler::sample(std::vector<Attempt> attempts, Deadline deadline) {
  const auto longest_nap = hold_until_ == Deadline{} ? 5ms : 30ms;
  for (auto nap = hold_until_ == Deadline{} ? 100us : 10000us; now() < deadline;
       nap = std::min<decltype(nap)>(2 * nap, longest_nap)) {
    std::vector<Attempt> unfinished;
    for (Attempt& attempt : attempts) {
      if (!try_to_sample(attempt, deadline)) unfinished.push_back(attempt);
    }
    attempts = std::move(unfinished);
    if (attempts.empty()) return;
    std::this_thread::sleep_for(nap);
  }
}

bool Sampler::try_to_sample(Attempt& attempt, Deadline deadline) {
  Thread& thread = *attempt.thread;
  const ThreadStatus status = ThreadStatus::of(thread.id);
  const bool is_ours = status.tracer != 0 && is_own_thread(status.tracer);
  if (status.state == 't' && is_ours) return false;
  thread = {thread.id, activity_in(status.state), std::nullopt, status.sleeps};
  if (thread.activity == Activity::exited) return true;
  if (status.tracer != 0 && !is_ours) {
    obstacle = {concat("a debugger or another tracer (pid ", status.tracer, ") is attached"), true};
  }
  if (passive_ && attempt.perf && (thread.capture = attempt.perf->take())) return true;
  if (thread.activity != Activity::running) return sample_sleeper(attempt, status, deadline);

  const Stat stat(thread.id.folder());
  const Attempt::Reading current{now(), status, stat.number(StatField::user_time),
                                 stat.number(StatField::system_time)};
  const bool is_calm = attempt.is_calm(current);
  if (passive_ && !begin_perf_sample(attempt)) return true;
  if (!passive_ && is_calm) return obstacle || stop_and_capture(thread, status, deadline);
  thread.works_in_kernel =
      current.system_ticks - attempt.first.value_or(current).system_ticks > most_system_ticks;
  return thread.works_in_kernel;
}

// Returns false if the kernel allows none. A lack of locked memory passes as other samples end.
bool Sampler::begin_perf_sample(Attempt& attempt) try {
  if (!attempt.perf) attempt.perf = std::make_shared<PerfSample>(attempt.thread->id.tid);
  return true;
} catch (const SystemError& error) {
  return error.number == ENOMEM;
}

bool Sampler::sample_sleeper(Attempt& attempt, const ThreadStatus& status, Deadline deadline) try {
  Thread& thread = *attempt.thread;
  thread.halt = Halt::of(thread.id);
  if (!thread.halt) return false;
  attempt.slept_in_transfer |= !thread.halt->is_a_wait();
  if (attempt.insists && !passive_ && !obstacle && may_stop(thread) &&
      stop_and_capture(thread, status, deadline) && thread.capture) {
    return true;
  }
  Capture capture{thread.halt->program_counter, Registers(stack_pointer + 1)};
  capture.registers[stack_pointer] = thread.halt->stack_pointer;
  const auto known = remembered_.find(thread.id.tid);
  if (known != remembered_.end() && known->second.sleeps == status.sleeps &&
      known->second.capture.registers[stack_pointer] == thread.halt->stack_pointer) {
    capture.registers = known->second.capture.registers;
  }
  copy_stack(thread.id.tid, capture);
  // It may have woken meanwhile.
  if (Halt::of(thread.id) != thread.halt) return false;
  thread.capture = std::move(capture);
  return true;
} catch (const SystemError& error) {
  note_refusal(error.number);
  return true;
}

bool Sampler::stop_and_capture(Thread& thread, const ThreadStatus& status, Deadline deadline) {
  std::uint64_t sleeps_when_stopped = 0;
  const auto capture = [&](const StoppedThread& stopped) {
    thread.capture = stopped.registers();
    if (!thread.capture) return;
    if (thread.halt) sleeps_when_stopped = ThreadStatus::of(thread.id).sleeps;
    copy_stack(thread.id.tid, *thread.capture);
  };
  const std::shared_ptr<Tracer> tracer = tracer_of(thread.id.tid);
  if (!thread.halt) tracer->hold_until(hold_until_);
  const int error = tracer->while_stopped(capture, deadline);
  if (error == ETIMEDOUT) thread.activity = Activity::silent;
  if (error == EPERM || error == EACCES || error == ENOSYS) {
    // One of our own threads is about to let go of it.
    if (status.tracer != 0) return false;
    note_refusal(error);
  }
  if (thread.halt && thread.capture) {
    // It goes back to sleep at once. The stop has counted as a sleep too.
    thread.sleeps = sleeps_when_stopped + 1;
    remembered_[thread.id.tid] = {thread.sleeps, {0, thread.capture->registers}};
  }
  return true;
}

void Sampler::note_refusal(int error) {
  if (obstacle || process::is_dying(pid_)) return;
  const std::string yama = read_proc("sys/kernel/yama/ptrace_scope");
  const int scope = parse_number<int>(trim(yama)).value_or(0);
  obstacle = {concat("tracing is forbidden (", error_text(error), "); ",
                     scope > 1 ? concat("kernel.yama.ptrace_scope is ", scope, ", and 1 would do")
                               : "a container needs ptrace allowed, and a program must not be "
                                 "set-user-ID or undumpable")};
}

}  // namespace upmi::look
