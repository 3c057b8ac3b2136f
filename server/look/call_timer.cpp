#include "server/look/call_timer.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/system.hpp"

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
// A collective needs a time slice for each of its steps.
constexpr Duration enough_cpu_time = 200ms;

bool is_transient(const SystemError& error) {
  return error.number == ETIMEDOUT || error.number == ESRCH || error.number == EAGAIN;
}

bool is_timed(const ThreadSample& thread, const Call& call, bool in_barrier) {
  if (!thread.runs_or_sleeps() && thread.activity != Activity::in_io) return false;
  if (call.kind == Kind::init || call.kind == Kind::pmi) return in_barrier;
  return call.kind != Kind::none;
}

// Whether only another rank can end this call, and the thread does nothing in it but wait.
bool awaits_other_ranks(const ThreadSample& thread, const Call& call) {
  if (call.kind == Kind::init || call.kind == Kind::open_ended || call.works_inside) return false;
  if (thread.activity == Activity::running) return true;
  return thread.activity == Activity::sleeping && thread.halt &&
         (thread.halt->is_a_wait() || call.kind != Kind::with_peers);
}

// Whether this is a progress thread, or a pool's worker that runs none of the program's code. A
// thread of the C library's own is neither: it waits for a timer or for I/O, and then calls the
// program. Without a stop, the outer frames of a sleeping thread may stay unknown. That doubt is
// too small to withhold a notice, which is all that a passive query can lead to.
bool belongs_to_runtime(const ThreadSample& thread, const Call& call, bool passive) {
  return thread.runs_or_sleeps() && (thread.stack.complete || (passive && thread.halt)) &&
         call.caller == thread.stack.entries.size() &&
         !std::ranges::all_of(thread.stack.entries, is_system, &Stack::Entry::frame);
}

}  // namespace

CallTimes CallTimer::update(const ProcessSample& sample, Probes& probes, const Context& context) {
  // If upmi was suspended together with the ranks, that time is not theirs.
  const Duration step = std::min(
      std::chrono::duration_cast<Duration>(context.time - last_update_.value_or(context.time)),
      2 * context.timing.pause);
  last_update_ = context.time;

  CallTimes result{.obstacle = sample.obstacle};
  bool at_work = sample.obstacle.has_value();
  std::map<int, std::uint64_t> sleeps;
  for (const ThreadSample& thread : sample.threads) {
    sleeps[thread.id.tid] = thread.status.sleeps;
    const Call call = read_call(thread.stack);
    if (!sample.obstacle && is_timed(thread, call, context.in_barrier)) {
      at_work |= !stays_in_call(thread, call, probes, context, step, result);
      at_work |= !awaits_other_ranks(thread, call);
      result.any_awaits_peer |= call.kind == Kind::with_peers;
    } else {
      at_work |= calls_.erase(thread.id.tid) > 0;
      at_work |=
          !belongs_to_runtime(thread, call, context.passive) && !stays_asleep(thread, result);
    }
  }
  const auto has_exited = [&](const auto& each) { return !sleeps.contains(each.first); };
  at_work |= std::erase_if(calls_, has_exited) > 0;
  at_work |= calls_.empty();
  sleeps_ = std::move(sleeps);

  if (at_work) {
    result.at_work = context.rank;
  } else {
    result.still_for = Duration{};
  }
  // Without a baseline, the next thorough update starts `still_for_` again.
  if (at_work || !context.timing.thorough) {
    baseline_.reset();
    return result;
  }
  try {
    if (has_moved_data(probes) || result.any_unconfirmed) {
      still_for_ = {};
      for (auto& [tid, call] : calls_) call.times_when_still = probes.times_of(tid);
    } else {
      still_for_ += step;
      if (has_had_enough_cpu(probes)) result.still_for = still_for_;
    }
  } catch (const SystemError& error) {
    baseline_.reset();
    if (!is_transient(error)) result.obstacle = {error.what()};
  }
  return result;
}

bool CallTimer::stays_in_call(const ThreadSample& thread, const Call& call, Probes& probes,
                              const Context& context, Duration step, CallTimes& result) {
  const int tid = thread.id.tid;
  const Stack::Entry& caller = thread.stack.entries[call.caller];
  const ReturnPoint return_to{caller.program_counter, caller.stack_pointer};
  if (const auto known = calls_.find(tid); known != calls_.end()) {
    TimedCall& timed = known->second;
    if (timed.return_to == return_to && !timed.breakpoint->may_have_fired()) {
      const Duration age = timed.age ? *timed.age + step : Duration{};
      timed.age = age;
      result.any_unconfirmed |= age == Duration{};
      result.add({.longest = {{age, context.rank, context.host, call.name}}});
      return true;
    }
  }

  // The old breakpoint has to go first, since both may need the same debug register.
  const bool has_returned = calls_.erase(tid) > 0;
  result.any_unconfirmed = true;
  try {
    if (auto breakpoint = probes.set_breakpoint(tid, return_to))
      calls_[tid] = {return_to, std::move(breakpoint)};
  } catch (const SystemError& error) {
    if (!is_transient(error)) result.obstacle = {error.what()};
  }
  return !has_returned && calls_.contains(tid);
}

// For a thread of the program in pthread_join, in an OpenMP barrier, or waiting for work.
bool CallTimer::stays_asleep(const ThreadSample& thread, CallTimes& result) const {
  // A GPU can end its wait too. So can a handler, and /proc does not show whether an alarm is set.
  if (thread.activity != Activity::sleeping ||
      thread.idleness != process::Idleness::awaits_sibling || thread.status.catches(SIGALRM) ||
      std::ranges::any_of(thread.stack.entries, is_gpu_driver, &Stack::Entry::frame)) {
    return false;
  }
  const auto before = sleeps_.find(thread.id.tid);
  result.any_unconfirmed |= before == sleeps_.end();
  return before == sleeps_.end() || before->second == thread.status.sleeps;
}

// One call may take long because its message is large.
bool CallTimer::has_moved_data(Probes& probes) {
  Traffic traffic = probes.traffic();
  if (baseline_ && traffic.touched + traffic.read_and_written < baseline_->bytes + least_transfer)
    return false;
  // After a reset, a second pass over the same memory shows too.
  const std::uint64_t much =
      more_than_polling_touches + std::min(traffic.in_huge_pages, most_huge_pages_polled);
  if (!baseline_ || traffic.touched >= baseline_->touched_after_reset + much) {
    probes.forget_touched_memory();
    traffic = probes.traffic();
    baseline_ = {.touched_after_reset = traffic.touched};
  }
  baseline_->bytes = traffic.touched + traffic.read_and_written;
  return true;
}

// On a crowded host, a rank may only be waiting for a CPU.
bool CallTimer::has_had_enough_cpu(Probes& probes) const {
  return std::ranges::all_of(calls_, [&](const auto& each) {
    const process::ThreadTimes& before = each.second.times_when_still;
    const process::ThreadTimes times = probes.times_of(each.first);
    const Duration ran = times.running - before.running;
    return ran >= enough_cpu_time ||
           times.runnable - before.runnable <= std::max(ran, still_for_ / 4);
  });
}

}  // namespace upmi::look
