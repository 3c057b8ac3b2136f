#include "server/look/call_timer.hpp"

#include <fcntl.h>
#include <linux/futex.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"

namespace upmi::look {
namespace {

using namespace std::chrono_literals;
using engine::CallTimes;
using Kind = Call::Kind;

// Polling touches the same few pages again and again. A transfer goes on to others.
constexpr std::uint64_t least_transfer = std::uint64_t{256} << 10;
constexpr std::uint64_t more_than_polling_touches = std::uint64_t{2} << 20;
// A huge page counts in full for one byte.
constexpr std::uint64_t most_huge_pages_polled = std::uint64_t{64} << 20;
// A collective needs a turn on the CPU for each of its steps.
constexpr Duration enough_cpu_time = 200ms;

bool is_passing(const SystemError& error) {
  return error.number == ETIMEDOUT || error.number == ESRCH || error.number == EAGAIN;
}

struct Memory {
  std::uint64_t used = 0;
  std::uint64_t in_huge_pages = 0;

  static Memory of(int pid) {
    const std::string totals = read_file(concat("/proc/", pid, "/smaps_rollup"));
    return {process::number_after(totals, "Referenced:").value_or(0) << 10,
            process::number_after(totals, "AnonHugePages:").value_or(0) << 10};
  }
};

std::uint64_t bytes_read_and_written(int pid) {
  const std::string counts = read_proc(concat(pid, "/io"));
  return process::number_after(counts, "rchar:").value_or(0) +
         process::number_after(counts, "wchar:").value_or(0);
}

// Only of the process's own pages, since other processes mark those of files.
void reset_memory_used(int pid) {
  const std::string path = concat("/proc/", pid, "/clear_refs");
  const Descriptor file(check(open(path.c_str(), O_WRONLY | O_CLOEXEC), "open " + path));
  if (const int error = write_all(file.get(), "2")) throw SystemError("write " + path, error);
}

bool is_timed(const Call& call, bool in_barrier) {
  if (call.kind == Kind::init || call.kind == Kind::pmi) return in_barrier;
  return call.kind != Kind::none;
}

bool only_waits_in(const Thread& thread, const Call& call) {
  if (call.kind == Kind::init || call.kind == Kind::open_ended || call.works_inside) return false;
  if (thread.activity == Activity::running) return true;
  return thread.activity == Activity::sleeping && thread.halt &&
         (thread.halt->is_a_wait() || call.kind != Kind::with_peers);
}

// A progress thread, or a worker of a pool that has no work. A thread of the C library's own is
// neither: it waits for a timer or for I/O, and then calls the program.
// Without a stop, the outer frames of a sleeper may stay unknown. That doubt is too small to
// withhold a notice, which is all that a passive look can lead to.
bool is_idle(const Thread& thread, const Call& call, bool passive) {
  return (thread.stack.complete || (passive && thread.halt)) &&
         call.caller == thread.stack.entries.size() &&
         !std::ranges::all_of(thread.stack.entries, is_system, &Stack::Entry::frame) &&
         (thread.activity == Activity::running || thread.activity == Activity::sleeping);
}

}  // namespace

CallTimes CallTimer::update(Sampler& sampler, const Occasion& occasion) {
  const Deadline moment = now();
  // If upmi was suspended together with the ranks, that time is not theirs.
  const Duration step =
      std::min(std::chrono::duration_cast<Duration>(moment - last_look_.value_or(moment)),
               2 * occasion.timing.pause);

  CallTimes calls{.obstacle = sampler.obstacle};
  bool at_work = sampler.obstacle.has_value();
  std::map<int, std::uint64_t> sleeps;
  for (const Thread& thread : sampler.threads) {
    sleeps[thread.id.tid] = thread.sleeps;
    const Call call = read_call(thread.stack);
    const bool can_act = thread.activity == Activity::running ||
                         thread.activity == Activity::sleeping ||
                         thread.activity == Activity::in_io;
    if (can_act && is_timed(call, occasion.in_barrier) && !sampler.obstacle) {
      at_work |= !follow(sampler, thread, call, occasion, step, calls);
      at_work |= !only_waits_in(thread, call);
      calls.any_awaits_peer |= call.kind == Kind::with_peers;
    } else {
      at_work |= calls_.erase(thread.id.tid) > 0;
      at_work |= !is_idle(thread, call, occasion.passive) && !sleeps_on(sampler, thread, calls);
    }
  }
  at_work |=
      std::erase_if(calls_, [&](const auto& each) { return !sleeps.contains(each.first); }) > 0;
  at_work |= calls_.empty();
  sleeps_ = std::move(sleeps);
  last_look_ = now();

  if (at_work || !occasion.timing.thorough) traffic_.reset();
  if (at_work) {
    calls.at_work = occasion.rank;
  } else {
    calls.still_for = Duration{};
  }
  try {
    const bool is_thorough = !at_work && occasion.timing.thorough;
    const bool is_still = is_thorough && !moves_data(sampler.pid()) && !calls.any_unconfirmed;
    still_for_ = is_still ? still_for_ + step : Duration{};
    if (is_thorough && !is_still) note_times(sampler);
    if (is_still && has_had_its_turns(sampler)) calls.still_for = still_for_;
  } catch (const SystemError& error) {
    traffic_.reset();
    if (!is_passing(error)) calls.obstacle = {error.what()};
  }
  return calls;
}

bool CallTimer::follow(Sampler& sampler, const Thread& thread, const Call& call,
                       const Occasion& occasion, Duration step, CallTimes& calls) {
  const Stack::Entry& caller = thread.stack.entries[call.caller];
  const ReturnPoint return_to{caller.program_counter, caller.stack_pointer};
  const auto [entry, is_new] = calls_.try_emplace(thread.id.tid);
  Timed& timed = entry->second;
  if (!is_new && timed.return_to == return_to && !timed.breakpoint->may_have_fired()) {
    timed.age = timed.age ? *timed.age + step : Duration{};
    calls.any_unconfirmed |= timed.age == Duration{};
    calls.add({.longest = {{*timed.age, occasion.rank, occasion.host, call.name}}});
    return true;
  }

  timed = {return_to};
  calls.any_unconfirmed = true;
  try {
    const auto tracer = occasion.may_stay_attached ? sampler.tracer_of(thread.id.tid) : nullptr;
    timed.breakpoint =
        std::make_unique<Breakpoint>(thread.id, return_to, tracer, occasion.deadline);
    return is_new;
  } catch (const SystemError& error) {
    calls_.erase(entry);
    if (occasion.may_stay_attached && !is_passing(error)) {
      calls.obstacle = {error.what()};
    }
    return false;
  }
}

// Whether a thread of the program has slept since the last look, and only another of its process
// can wake it: in pthread_join, in an OpenMP barrier, or waiting for work.
bool CallTimer::sleeps_on(const Sampler& sampler, const Thread& thread, CallTimes& calls) const {
  if (thread.activity != Activity::sleeping || !thread.halt || !thread.halt->awaits_wakeup() ||
      std::ranges::any_of(thread.stack.entries, is_gpu_driver, &Stack::Entry::frame)) {
    return false;
  }
  const std::uint64_t operation = thread.halt->arguments[1];
  const auto expected = static_cast<int>(thread.halt->arguments[2]);
  const bool joins = std::ranges::any_of(
      sampler.threads, [&](const Thread& other) { return other.id.tid == expected; });
  if ((operation & FUTEX_PRIVATE_FLAG) == 0 && !joins) return false;
  // So can a handler, and /proc does not show whether an alarm is set.
  if (process::ThreadStatus::of(thread.id).catches(SIGALRM)) return false;
  const auto before = sleeps_.find(thread.id.tid);
  calls.any_unconfirmed |= before == sleeps_.end();
  return before == sleeps_.end() || before->second == thread.sleeps;
}

// One call may take long because its message is large.
bool CallTimer::moves_data(int pid) {
  const std::uint64_t io = bytes_read_and_written(pid);
  Memory memory = Memory::of(pid);
  if (traffic_ && memory.used + io < traffic_->bytes + least_transfer) return false;
  // After a reset, a second pass over the same memory shows too.
  const std::uint64_t much =
      more_than_polling_touches + std::min(memory.in_huge_pages, most_huge_pages_polled);
  if (!traffic_ || memory.used >= traffic_->cleared + much) {
    reset_memory_used(pid);
    memory = Memory::of(pid);
    traffic_ = {.cleared = memory.used};
  }
  traffic_->bytes = memory.used + io;
  return true;
}

void CallTimer::note_times(const Sampler& sampler) {
  for (auto& [tid, timed] : calls_) {
    timed.when_stillness_began = process::ThreadTimes::of({sampler.pid(), tid});
  }
}

// On a crowded host, a rank may only be waiting for a CPU.
bool CallTimer::has_had_its_turns(const Sampler& sampler) const {
  return std::ranges::all_of(calls_, [&](const auto& each) {
    const process::ThreadTimes& before = each.second.when_stillness_began;
    const auto times = process::ThreadTimes::of({sampler.pid(), each.first});
    const Duration ran = times.running - before.running;
    return ran >= enough_cpu_time ||
           times.runnable - before.runnable <= std::max(ran, still_for_ / 4);
  });
}

}  // namespace upmi::look
