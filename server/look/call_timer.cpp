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
// The touched memory of an idle PyTorch rank grows by several KiB a second. To allow for that hides
// no transfer of Gloo's, since the sender's writes count too.
constexpr std::uint64_t torch_drift_per_second = std::uint64_t{64} << 10;
// A huge page counts in full for one byte.
constexpr std::uint64_t most_huge_pages_polled = std::uint64_t{64} << 20;
// A collective needs a time slice for each of its steps.
constexpr Duration enough_cpu_time = 200ms;
// A thread that goes to sleep has had all the time that it wanted for one step. Open MPI polls like
// that in MPI_Finalize, and on a busy host would need many seconds to use `enough_cpu_time`.
constexpr std::uint64_t enough_sleeps = 64;
// Each of upmi's own stops counts as a sleep too.
constexpr std::uint64_t most_stops_per_sample = 4;

bool is_transient(const SystemError& error) {
  return error.number == ETIMEDOUT || error.number == ESRCH || error.number == EAGAIN;
}

bool is_timed(const ThreadSample& thread, const Call& call, const CallTimer::Context& context) {
  if (!thread.runs_or_sleeps() && thread.activity != Activity::in_io) return false;
  // Programs keep threads that wait for a key or a message to stop, which may never come.
  const bool may_listen = call.kind == Kind::torch_store || call.name == torch_receive;
  if (may_listen && !thread.is_main()) return false;
  if (call.is_of_torch()) return context.timing.times_torch_calls;
  if (!context.speaks_pmi) return false;
  if (call.kind == Kind::init || call.kind == Kind::pmi) return context.in_barrier;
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

std::string torch_doubt(const ProcessSample& sample, const engine::StackQuery::Timing& timing) {
  if (std::ranges::any_of(sample.threads, serves_nccl, &ThreadSample::stack))
    return "with NCCL, a GPU that waits looks like a GPU that computes; use --silence-timeout";
  const bool uses_gloo = std::ranges::any_of(sample.threads, [](const ThreadSample& thread) {
    const TorchRole role = torch_role(thread.stack);
    return role != TorchRole::none && role != TorchRole::helps;
  });
  if (!uses_gloo || timing.is_torch_job) return {};
  return "the ranks' peers may belong to another launch; use --torch or --wait-timeout";
}

}  // namespace

CallTimes CallTimer::update(const ProcessSample& sample, Probes& probes, const Context& context) {
  // If upmi was suspended together with the ranks, that time is not theirs.
  const Duration step = std::min(
      std::chrono::duration_cast<Duration>(context.time - last_update_.value_or(context.time)),
      2 * context.timing.pause);
  last_update_ = context.time;

  CallTimes result{.obstacle = sample.obstacle, .torch_doubt = torch_doubt(sample, context.timing)};
  bool at_work = sample.obstacle.has_value();
  bool is_in_mpi = false;
  const bool gloo_waits = gloo_awaits_peer(sample.threads);
  std::map<int, std::uint64_t> sleeps;
  std::set<int> pollers;
  std::set<int> gloo_loops;
  for (const ThreadSample& thread : sample.threads) {
    const int tid = thread.id.tid;
    sleeps[tid] = thread.status.sleeps;
    const Call call = read_call(thread.stack, gloo_waits);
    const bool timed = !sample.obstacle && is_timed(thread, call, context);
    if (timed) {
      at_work |= !stays_in_call(thread, call, probes, context, step, result);
    } else {
      at_work |= calls_.erase(tid) > 0;
    }

    // Without perf, a passive query gets no stack of a loop that it meets awake.
    const bool is_known_loop = thread.stack.entries.empty() && gloo_loops_.contains(tid);
    const TorchRole role = is_known_loop ? TorchRole::polls : torch_role(thread.stack);
    if (timed && !call.is_of_torch()) {
      is_in_mpi = true;
      pollers.insert(tid);
      at_work |= !awaits_other_ranks(thread, call);
      result.any_awaits_peer |= call.kind == Kind::with_peers;
    } else if (role == TorchRole::polls) {
      pollers.insert(tid);
      gloo_loops.insert(tid);
      at_work |= !thread.runs_or_sleeps();
    } else {
      at_work |= !belongs_to_runtime(thread, call, context.passive) &&
                 !stays_idle_in_torch(thread, role, context, result) &&
                 !stays_asleep(thread, result);
    }
  }
  const auto has_exited = [&](const auto& each) { return !sleeps.contains(each.first); };
  at_work |= std::erase_if(calls_, has_exited) > 0;
  at_work |= !is_in_mpi && !result.any_in_torch;
  sleeps_ = std::move(sleeps);
  gloo_loops_ = std::move(gloo_loops);

  if (!at_work && context.timing.thorough && result.any_in_torch)
    at_work = probes.has_active_child();
  if (at_work) {
    result.at_work = context.rank;
  } else {
    result.still_for = Duration{};
  }
  // Without a baseline, the next thorough update starts `still_for_` again.
  if (at_work || !context.timing.thorough) {
    baseline_.reset();
  } else {
    measure_stillness(pollers, is_in_mpi, probes, step, result);
  }
  return result;
}

void CallTimer::measure_stillness(const std::set<int>& pollers, bool is_in_mpi, Probes& probes,
                                  Duration step, CallTimes& result) try {
  const bool has_same_pollers = std::ranges::equal(pollers, turns_when_still_, {}, {},
                                                   [](const auto& each) { return each.first; });
  if (has_moved_data(probes, result.any_in_torch && !is_in_mpi) || result.any_unconfirmed ||
      !has_same_pollers) {
    still_for_ = {};
    samples_while_still_ = 0;
    turns_when_still_.clear();
    for (const int tid : pollers) turns_when_still_[tid] = {probes.times_of(tid), sleeps_.at(tid)};
  } else {
    still_for_ += step;
    ++samples_while_still_;
    if (has_had_enough_cpu(probes)) result.still_for = still_for_;
  }
} catch (const SystemError& error) {
  baseline_.reset();
  if (!is_transient(error)) result.obstacle = {error.what()};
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
  return has_not_woken(thread, result);
}

// Each message wakes the thread that waits for it. Each request wakes a store's
// server.
bool CallTimer::stays_idle_in_torch(const ThreadSample& thread, TorchRole role,
                                    const Context& context, CallTimes& result) const {
  if (role == TorchRole::none || thread.activity != Activity::sleeping) return false;
  if (role == TorchRole::helps) {
    const bool serves = thread.idleness == process::Idleness::awaits_events ||
                        thread.idleness == process::Idleness::awaits_outsider;
    return serves && has_not_woken(thread, result);
  }
  // A wait in the store proves nothing: anybody may set the key, and scripts sit out its timeout.
  if (role != TorchRole::awaits_peer || !context.timing.is_torch_job) return false;
  result.any_in_torch = result.any_awaits_peer = true;
  return has_not_woken(thread, result);
}

bool CallTimer::has_not_woken(const ThreadSample& thread, CallTimes& result) const {
  const auto before = sleeps_.find(thread.id.tid);
  result.any_unconfirmed |= before == sleeps_.end();
  return before == sleeps_.end() || before->second == thread.status.sleeps;
}

// One call may take long because its message is large.
bool CallTimer::has_moved_data(Probes& probes, bool only_in_torch) {
  Traffic traffic = probes.traffic();
  const auto seconds = static_cast<std::uint64_t>(still_for_ / 1s);
  const std::uint64_t drift = only_in_torch ? seconds * torch_drift_per_second : 0;
  if (baseline_ && traffic.read_and_written < baseline_->read_and_written + least_transfer &&
      traffic.touched + traffic.read_and_written < baseline_->bytes + least_transfer + drift) {
    return false;
  }
  // After a reset, a second pass over the same memory shows too.
  const std::uint64_t much =
      more_than_polling_touches + std::min(traffic.in_huge_pages, most_huge_pages_polled);
  if (!baseline_ || traffic.touched >= baseline_->touched_after_reset + much) {
    probes.forget_touched_memory();
    traffic = probes.traffic();
    baseline_ = {.touched_after_reset = traffic.touched};
  }
  baseline_->bytes = traffic.touched + traffic.read_and_written;
  baseline_->read_and_written = traffic.read_and_written;
  return true;
}

// On a crowded host, a rank may only be waiting for a CPU.
bool CallTimer::has_had_enough_cpu(Probes& probes) const {
  return std::ranges::all_of(turns_when_still_, [&](const auto& each) {
    const process::ThreadTimes& before = each.second.times;
    const std::uint64_t stops = most_stops_per_sample * samples_while_still_;
    if (sleeps_.at(each.first) >= each.second.sleeps + stops + enough_sleeps) return true;
    const process::ThreadTimes times = probes.times_of(each.first);
    const Duration ran = times.running - before.running;
    return ran >= enough_cpu_time ||
           times.runnable - before.runnable <= std::max(ran, still_for_ / 4);
  });
}

}  // namespace upmi::look
