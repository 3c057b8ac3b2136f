#include "server/look/process_sampler.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/look/calls.hpp"
#include "server/look/crash_tracer.hpp"
#include "server/look/perf.hpp"
#include "server/look/registers.hpp"
#include "server/look/surroundings.hpp"
#include "server/process/proc.hpp"

namespace upmi::look {
namespace {

using namespace std::chrono_literals;
using process::Halt;
using process::ThreadStatus;

constexpr std::size_t stack_bytes = std::size_t{32} << 10;
constexpr std::size_t red_zone = 128;
constexpr std::size_t most_outer_pages = 256;
constexpr std::size_t inner_frame_bytes = 1024;
// How often a thread may wake while it is read, before /proc is given up for it.
constexpr int most_wakings = 16;
// For a thread that neither sleeps nor computes, but works in the kernel.
constexpr std::int64_t most_system_ticks = 15;
constexpr auto time_to_catch_asleep = 60ms;
constexpr auto time_without_sleep = 100ms;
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

// Returns as much as is mapped.
std::string copy_memory(int tid, std::uint64_t address, std::size_t size) {
  std::string bytes(size, '\0');
  const iovec here{bytes.data(), size};
  const iovec there{reinterpret_cast<void*>(address), size};
  bytes.resize(std::max<ssize_t>(process_vm_readv(tid, &here, 1, &there, 1, 0), 0));
  return bytes;
}

std::string inner_frames_of(const Capture& capture) {
  return capture.stack.substr(0, inner_frame_bytes);
}

// Whether the thread has stayed off the CPU since its status was read. Halt::of() succeeds only
// once the thread has left the CPU, and by then the scheduler has counted that.
bool has_not_run(const ThreadSample& thread) {
  if (!Halt::of(thread.id)) return false;
  const ThreadStatus status = ThreadStatus::of(thread.id);
  return status.state != 0 && status.switches() == thread.status.switches();
}

bool is_own_thread(int tid) { return access(concat("/proc/self/task/", tid).c_str(), F_OK) == 0; }

bool reads_pipe_or_socket(const ThreadSample& thread, const Halt& halt) {
  // These return with the first byte, so a call that still sleeps has taken none.
  if (halt.call == SYS_recvfrom) return (halt.arguments[3] & MSG_WAITALL) == 0;
  if (halt.call == SYS_recvmsg) return (halt.arguments[2] & MSG_WAITALL) == 0;
  struct stat file {};
  return halt.call == SYS_read &&
         stat(concat("/proc/", thread.id.tid, "/fd/", halt.arguments[0]).c_str(), &file) == 0 &&
         (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode));
}

// The time limit of an epoll_wait starts anew after a stop. Nobody minds if it is tiny, or if it is
// the 25 or 35 minutes of a progress thread.
bool minds_restart(const Halt& halt) {
  const std::chrono::milliseconds limit{static_cast<std::int32_t>(halt.arguments[3])};
  return halt.is_epoll() && (!knows_processor || (limit > 100ms && limit < 20min));
}

// Whether the call that the thread sleeps in goes on after a stop as if nothing had happened.
bool may_stop(const ThreadSample& thread) {
  if (thread.activity == Activity::stopped) return true;
  if (thread.activity != Activity::sleeping || !thread.halt) return false;
  if (thread.halt->is_a_wait()) return !minds_restart(*thread.halt);
  return knows_processor && reads_pipe_or_socket(thread, *thread.halt);
}

bool has_all_registers(const Capture& capture) { return capture.registers.front().has_value(); }

// Whether another capture could make the thread's stack complete.
bool may_complete_stack(const ThreadSample& thread, bool passive) {
  if (!thread.capture || thread.stack.complete) return false;
  // Perf copies no outer pages.
  if (!thread.stack.missing_pages.empty()) return thread.halt || !passive;
  if (!thread.halt) return true;
  // A socket can have a time limit too, which does not show. Further callers are not worth that.
  const bool may_have_limit = thread.halt->is_epoll() || !thread.halt->is_a_wait();
  const bool has_caller = read_call(thread.stack).caller < thread.stack.entries.size();
  const bool is_stopped = thread.activity == Activity::stopped;
  return !has_all_registers(*thread.capture) && may_stop(thread) &&
         (is_stopped || !may_have_limit || !has_caller);
}

}  // namespace

// The tries to capture one thread, and what they have shown of it so far.
struct ProcessSampler::Attempt {
  struct Reading {
    Instant at;
    ThreadStatus status;
    std::int64_t user_ticks = 0;
    std::int64_t system_ticks = 0;
  };

  // Whether the thread is all but certainly outside any system call that a stop would cut short.
  bool is_safe_to_stop(const Reading& current) {
    if (!first) first = current;
    if (!awake_since || awake_since->status.sleeps != current.status.sleeps) awake_since = current;
    if (!in_user_mode_since || in_user_mode_since->status.sleeps != current.status.sleeps ||
        in_user_mode_since->system_ticks != current.system_ticks) {
      in_user_mode_since = current;
    }
    const bool computes = current.user_ticks > awake_since->user_ticks;
    // The scheduler takes a CPU away a few times in a tick, and sched_yield() far more often.
    const auto turns =
        static_cast<std::int64_t>(current.status.preemptions - awake_since->status.preemptions);
    const bool yields = turns > 20 * (1 + current.system_ticks - awake_since->system_ticks);
    // On a crowded host, it would take seconds to get a tick of time.
    const bool had_short_turn = current.at - in_user_mode_since->at >= a_few_ticks &&
                                current.status.preemptions > in_user_mode_since->status.preemptions;
    const bool is_busy = computes || yields || had_short_turn;
    // A thread that sleeps often may have lost the CPU inside its next call. /proc does not show
    // such a call, so only the registers could tell what to repair.
    if (!registers_show_call) return is_busy && current.at - awake_since->at >= time_without_sleep;
    // One that polls with tiny sleeps is hard to catch in one, above all on a busy host.
    const bool polls = !slept_in_transfer && current.at - first->at >= time_to_catch_asleep &&
                       current.status.sleeps > first->status.sleeps;
    return is_busy || polls;
  }

  // Returns false if the kernel allows none. A lack of locked memory or of descriptors passes as
  // other samples end.
  bool begin_perf_sample() try {
    if (!perf) perf = std::make_shared<PerfSample>(thread->id.tid);
    return true;
  } catch (const SystemError& error) {
    return error.number == ENOMEM || error.number == EMFILE;
  }

  ThreadSample* thread = nullptr;
  bool may_stop_sleeper = false;   // For its registers.
  bool holds_sleeper = false;      // If it may wake by itself.
  bool slept_in_transfer = false;  // It has been seen asleep in a call that does more than wait.
  int wakings = 0;                 // While its stack was being read.
  std::shared_ptr<PerfSample> perf;
  std::optional<Reading> first;
  std::optional<Reading> awake_since;
  std::optional<Reading> in_user_mode_since;  // Its time in the kernel has not grown since.
};

std::shared_ptr<Tracer> ProcessSampler::tracer_of(int tid) {
  std::shared_ptr<Tracer>& tracer = tracers_[tid];
  if (!tracer) tracer = std::make_shared<Tracer>(tid);
  return tracer;
}

void ProcessSampler::resume() {
  for (const auto& [tid, tracer] : tracers_) tracer->hold_until({});
}

void ProcessSampler::detach() {
  for (const auto& [tid, tracer] : tracers_) tracer->clear_breakpoint();
}

void ProcessSampler::capture_all(const Options& options) {
  const int pid = sample_.pid;
  options_ = options;
  for (const ThreadSample& thread : sample_.threads) note_missing_pages(thread);
  sample_ = {pid};
  const std::vector<int> tids = process::descends_from(pid, getpid())
                                    ? numbered_entries(concat(pid, "/task"))
                                    : std::vector<int>{};
  if (tids.empty()) {
    const bool is_shown = process::proc_shows_own_processes() &&
                          access(concat("/proc/", pid, "/stat").c_str(), R_OK) == 0;
    if (is_shown) throw std::runtime_error("cannot read /proc");  // Out of descriptors.
    if (kill(pid, 0) == 0) sample_.obstacle = {"/proc does not show it; mount one that does"};
    return;
  }
  // If the process's mmap lock is stuck, block here. No thread of the rank is stopped yet, and this
  // read ends when the supervisor exits, whereas process_vm_readv() would keep it from exiting.
  // A main thread that has exited leads to no memory, so the next thread is tried then.
  for (const int tid : tids) {
    if (!read_proc(concat(tid, "/cmdline")).empty()) break;
  }

  const auto is_gone = [&](const auto& each) { return std::ranges::count(tids, each.first) == 0; };
  std::erase_if(sleepers_, is_gone);
  std::erase_if(tracers_, is_gone);
  std::erase_if(outer_pages_, is_gone);
  sample_.threads.reserve(tids.size());
  std::vector<Attempt> attempts;
  attempts.reserve(tids.size());
  for (const int tid : tids) {
    attempts.push_back({&sample_.threads.emplace_back(ThreadSample{{pid, tid}})});
  }
  capture(std::move(attempts));
  std::erase_if(sample_.threads,
                [](const auto& each) { return each.activity == Activity::exited; });
}

bool ProcessSampler::is_worth_capturing_again() const {
  return !sample_.obstacle &&
         std::ranges::any_of(sample_.threads, [this](const ThreadSample& thread) {
           return may_complete_stack(thread, options_.passive);
         });
}

void ProcessSampler::capture_again() {
  recapture([this](ThreadSample& thread) -> std::optional<Attempt> {
    if (!may_complete_stack(thread, options_.passive)) return std::nullopt;
    note_missing_pages(thread);
    const bool lacks_pages = !thread.stack.missing_pages.empty();
    // A thread that is being kept stopped only has to be read again.
    if (lacks_pages && now() < thread.held_until && stop_and_capture(thread, true))
      return std::nullopt;
    thread.held_until = {};
    tracer_of(thread.id.tid)->hold_until({});
    const bool needs_registers = !lacks_pages || has_all_registers(thread.capture.value());
    return Attempt{.may_stop_sleeper = needs_registers && !options_.passive};
  });
}

void ProcessSampler::hold_python_threads(const Options& options) {
  options_ = options;
  recapture([](const ThreadSample& thread) -> std::optional<Attempt> {
    const bool runs_python =
        std::ranges::any_of(thread.stack.entries, is_python, &Stack::Entry::frame);
    if (!runs_python || now() < thread.held_until) return std::nullopt;
    return Attempt{.holds_sleeper = true};
  });
}

bool ProcessSampler::has_stood_still(int tid) const try {
  return std::ranges::any_of(sample_.threads, [&](const ThreadSample& thread) {
    return thread.id.tid == tid &&
           (now() < thread.held_until || (thread.halt && has_not_run(thread)));
  });
} catch (const SystemError&) {
  return false;
}

void ProcessSampler::recapture(const std::function<std::optional<Attempt>(ThreadSample&)>& plan) {
  std::vector<ThreadSample> fresh(sample_.threads.size());
  std::vector<Attempt> attempts;
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    std::optional<Attempt> attempt = plan(sample_.threads[i]);
    if (!attempt) continue;
    fresh[i].id = sample_.threads[i].id;
    attempt->thread = &fresh[i];
    attempts.push_back(std::move(*attempt));
  }
  capture(std::move(attempts));
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    if (fresh[i].capture) sample_.threads[i] = std::move(fresh[i]);
  }
}

void ProcessSampler::note_missing_pages(const ThreadSample& thread) {
  if (thread.stack.missing_pages.empty()) return;
  std::set<std::uint64_t>& pages = outer_pages_[thread.id.tid];
  // Pages that earlier call chains needed make room.
  if (pages.size() == most_outer_pages) pages.clear();
  for (const std::uint64_t page : thread.stack.missing_pages) {
    if (pages.size() < most_outer_pages) pages.insert(page);
  }
}

void ProcessSampler::copy_stack(int tid, Capture& capture) const {
  capture.stack_address = capture.registers[stack_pointer].value_or(0) - red_zone;
  capture.stack = copy_memory(tid, capture.stack_address, stack_bytes);
  const auto pages = outer_pages_.find(tid);
  if (pages == outer_pages_.end()) return;
  capture.outer_pages.reserve(pages->second.size());
  for (const std::uint64_t page : pages->second) {
    capture.outer_pages.emplace_back(page, copy_memory(tid, page, Capture::page_size));
  }
}

void ProcessSampler::capture(std::vector<Attempt> attempts) {
  const bool is_crowded = options_.keep_stopped_until != Instant{};
  const Duration longest_pause = is_crowded ? 30ms : 5ms;
  for (Duration pause = is_crowded ? 10'000us : 100us; now() < options_.deadline;
       pause = std::min(2 * pause, longest_pause)) {
    std::vector<Attempt> unfinished;
    for (Attempt& attempt : attempts) {
      if (!try_to_capture(attempt)) unfinished.push_back(attempt);
    }
    attempts = std::move(unfinished);
    if (attempts.empty()) return;
    std::this_thread::sleep_for(pause);
  }
}

bool ProcessSampler::try_to_capture(Attempt& attempt) {
  ThreadSample& thread = *attempt.thread;
  ThreadStatus status = ThreadStatus::of(thread.id);
  if (status.state == 't' && CrashTracer::is_stopped_by_signal(thread.id.tid)) status.state = 'T';
  // Out of descriptors. To take the thread for gone could make a working rank seem deadlocked.
  if (status.state == 0 && thread.id.exists()) return false;
  const bool is_traced_by_us = status.tracer != 0 && is_own_thread(status.tracer);
  if (status.state == 't' && is_traced_by_us) return false;
  thread = {thread.id, activity_in(status.state), status};
  if (thread.activity == Activity::exited) return true;
  if (status.tracer != 0 && !is_traced_by_us) {
    sample_.obstacle = {
        concat("a debugger or another tracer (pid ", status.tracer, ") is attached"), true};
  }
  if (attempt.perf && (thread.capture = attempt.perf->take())) {
    // It ran at the moment of the sample. One that transfers data must not pass for one that polls.
    if (thread.activity == Activity::sleeping && !attempt.slept_in_transfer)
      thread.activity = Activity::running;
    return true;
  }
  if (thread.activity != Activity::running) return capture_sleeper(attempt);

  const Stat stat(thread.id.folder());
  const Attempt::Reading current{now(), status, stat.number(StatField::user_time),
                                 stat.number(StatField::system_time)};
  const bool is_safe_to_stop = attempt.is_safe_to_stop(current);
  if (options_.passive && !attempt.begin_perf_sample()) return true;
  if (!options_.passive && is_safe_to_stop)
    return sample_.obstacle || stop_and_capture(thread, true);
  thread.works_in_kernel =
      current.system_ticks - attempt.first.value_or(current).system_ticks > most_system_ticks;
  return thread.works_in_kernel;
}

bool ProcessSampler::capture_sleeper(Attempt& attempt) try {
  ThreadSample& thread = *attempt.thread;
  const std::optional<Halt> halt = Halt::of(thread.id);
  if (!halt) return false;
  thread.halt = halt;
  thread.idleness = process::idleness_of(thread.id, *halt);
  attempt.slept_in_transfer |= !halt->is_a_wait();
  Capture capture{halt->program_counter, Registers(stack_pointer + 1)};
  capture.registers[stack_pointer] = halt->stack_pointer;
  copy_stack(thread.id.tid, capture);
  const auto known = sleepers_.find(thread.id.tid);
  if (known != sleepers_.end() && known->second.sleeps == thread.status.sleeps &&
      known->second.registers[stack_pointer] == halt->stack_pointer &&
      known->second.inner_frames == inner_frames_of(capture)) {
    capture.registers = known->second.registers;
  }
  const bool hold = attempt.holds_sleeper && halt->is_a_wait() && !halt->is_epoll() &&
                    thread.idleness != process::Idleness::awaits_sibling;
  const bool wants_stop = hold || (attempt.may_stop_sleeper && !has_all_registers(capture));
  if (wants_stop && !sample_.obstacle && may_stop(thread) && stop_and_capture(thread, hold) &&
      thread.capture) {
    return true;
  }
  if (!has_not_run(thread)) return capture_restless_sleeper(attempt);
  thread.capture = std::move(capture);
  return true;
} catch (const SystemError& error) {
  note_refusal(*attempt.thread, error.number);
  return true;
}

// For a thread that has woken while its stack was read. If that keeps happening, perf may catch the
// thread while it runs.
bool ProcessSampler::capture_restless_sleeper(Attempt& attempt) {
  ++attempt.wakings;
  if (attempt.wakings == most_wakings / 2) attempt.begin_perf_sample();
  if (attempt.wakings < most_wakings) return false;
  // Only its innermost frame is certain. capture_again() stops it, if that does no harm.
  attempt.thread->capture = {attempt.thread->halt.value().program_counter,
                             Registers(stack_pointer + 1)};
  return true;
}

bool ProcessSampler::stop_and_capture(ThreadSample& thread, bool hold) {
  std::uint64_t sleeps_when_stopped = 0;
  const auto copy = [&](const StoppedThread& stopped) {
    thread.capture = stopped.registers();
    if (!thread.capture) return;
    if (thread.halt) sleeps_when_stopped = ThreadStatus::of(thread.id).sleeps;
    copy_stack(thread.id.tid, *thread.capture);
  };
  const std::shared_ptr<Tracer> tracer = tracer_of(thread.id.tid);
  if (hold) tracer->hold_until(options_.keep_stopped_until);
  const int error = tracer->while_stopped(copy, options_.deadline);
  if (hold && error == 0) thread.held_until = options_.keep_stopped_until;
  if (error == ETIMEDOUT) thread.activity = Activity::silent;
  if (error == EPERM || error == EACCES || error == ENOSYS) {
    // One of our own tracer threads is about to detach from it.
    if (thread.status.tracer != 0) return false;
    note_refusal(thread, error);
  }
  // It may have woken before the stop.
  if (thread.halt && thread.halt->is_a_wait() && thread.capture &&
      thread.capture->registers[stack_pointer] != thread.halt->stack_pointer) {
    thread.activity = Activity::running;
    thread.halt.reset();
  }
  if (thread.halt && thread.capture) {
    // The thread goes back to sleep at once. The stop has counted as a sleep too.
    thread.status.sleeps = sleeps_when_stopped + 1;
    sleepers_[thread.id.tid] = {thread.status.sleeps, thread.capture->registers,
                                inner_frames_of(*thread.capture)};
  }
  return true;
}

void ProcessSampler::note_refusal(const ThreadSample& thread, int error) {
  if (sample_.obstacle || thread.id.has_begun_to_exit()) return;
  sample_.obstacle = {explain_refused_tracing(error)};
}

}  // namespace upmi::look
