// Measures how long a rank has been blocked in the same call, across repeated samples.
//
// Equal stacks prove nothing, since a healthy loop of collectives has them too. So the first sample
// puts a breakpoint on the call's return address. Time counts only from the next sample that finds
// the thread in that call and the breakpoint untouched. Any doubt starts the count again.
//
// PyTorch's threads sleep while they wait, so the kernel's count of their sleeps proves that they
// have done nothing. A deadlock needs no breakpoint there, but the age of a call does.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "server/engine/messages.hpp"
#include "server/look/calls.hpp"
#include "server/look/sample.hpp"
#include "server/look/stopped_thread.hpp"
#include "server/look/torch_frames.hpp"

namespace upmi::look {

// Tells whether a thread has returned from a call. Destroying it removes the breakpoint.
class Breakpoint {
 public:
  virtual ~Breakpoint() = default;
  // False only if the thread has certainly not returned.
  virtual bool may_have_fired() const = 0;
};

// Owns the breakpoints in one process. HostSampler calls it, from one thread at a time. It reads no
// clock, and asks the kernel only through Probes.
class CallTimer {
 public:
  // In bytes.
  struct Traffic {
    std::uint64_t read_and_written = 0;
    std::uint64_t touched = 0;  // Memory, since forget_touched_memory().
    std::uint64_t in_huge_pages = 0;
  };

  // Each of these throws SystemError if the kernel refuses.
  class Probes {
   public:
    virtual ~Probes() = default;
    // Returns null if no breakpoint is to be had for now.
    virtual std::unique_ptr<Breakpoint> set_breakpoint(int tid, const ReturnPoint& point) = 0;
    virtual Traffic traffic() = 0;
    virtual void forget_touched_memory() = 0;
    virtual process::ThreadTimes times_of(int tid) = 0;
    virtual bool has_active_child() = 0;  // As in surroundings.hpp.
  };

  struct Context {
    Instant time;
    engine::StackQuery::Timing timing;
    RankId rank;
    std::string host;
    bool in_barrier = false;  // The engine knows that the rank waits for others.
    bool passive = false;     // As in StackQuery.
    bool speaks_pmi = true;   // As in SampleStacks.
  };

  engine::CallTimes update(const ProcessSample& sample, Probes& probes, const Context& context);

 private:
  struct TimedCall {
    ReturnPoint return_to;
    std::unique_ptr<Breakpoint> breakpoint;
    std::optional<Duration> age;  // Once a second sample has confirmed the call.
  };
  // What a thread has had of the CPU.
  struct Turns {
    process::ThreadTimes times;
    std::uint64_t sleeps = 0;
  };
  struct Baseline {
    std::uint64_t touched_after_reset = 0;
    std::uint64_t bytes = 0;  // Touched, read and written, when the rank last moved data.
    std::uint64_t read_and_written = 0;  // At the same time.
  };

  // These return false if the thread may have moved on since the last sample.
  bool stays_in_call(const ThreadSample& thread, const Call& call, Probes& probes,
                     const Context& context, Duration step, engine::CallTimes& result);
  bool stays_asleep(const ThreadSample& thread, engine::CallTimes& result) const;
  bool stays_idle_in_torch(const ThreadSample& thread, TorchRole role, const Context& context,
                           engine::CallTimes& result) const;
  bool has_not_woken(const ThreadSample& thread, engine::CallTimes& result) const;
  // For a rank that seems to do nothing. `pollers` are the threads that need a CPU to go on.
  void measure_stillness(const std::set<int>& pollers, bool is_in_mpi, Probes& probes,
                         Duration step, engine::CallTimes& result);
  // These two throw as Probes does.
  bool has_moved_data(Probes& probes, bool only_in_torch);
  bool has_had_enough_cpu(Probes& probes) const;

  std::optional<Instant> last_update_;
  std::map<int, TimedCall> calls_;       // By thread id.
  std::map<int, std::uint64_t> sleeps_;  // Of each thread, at the last sample.
  std::set<int> gloo_loops_;  // The threads that were in Gloo's event loop at the last sample.
  std::optional<Baseline> baseline_;
  Duration still_for_{};                   // For how long the rank has done nothing at all.
  std::map<int, Turns> turns_when_still_;  // Of each poller, when that time began.
  std::uint64_t samples_while_still_ = 0;
};

}  // namespace upmi::look
