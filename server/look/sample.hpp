// What one sample shows of a rank. ProcessSampler fills it in, and Unwinder adds the stacks.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "server/engine/messages.hpp"
#include "server/look/messages.hpp"
#include "server/process/threads.hpp"

namespace upmi::look {

using Instant = std::chrono::steady_clock::time_point;
inline Instant now() { return std::chrono::steady_clock::now(); }

struct ThreadSample {
  process::ThreadId id;
  Activity activity = Activity::running;
  process::ThreadStatus status;
  std::optional<process::Halt> halt;  // Only if it does not run.
  process::Idleness idleness = process::Idleness::busy;
  bool works_in_kernel = false;  // So it was not stopped.
  Instant held_until;  // It stays stopped where it was captured until then, or until resume().
  std::optional<Capture> capture;
  Stack stack;

  bool is_main() const { return id.tid == id.pid; }
  bool runs_or_sleeps() const {
    return activity == Activity::running || activity == Activity::sleeping;
  }
};

struct ProcessSample {
  int pid = 0;
  std::vector<ThreadSample> threads;                    // None if the process has exited.
  std::optional<engine::CallTimes::Obstacle> obstacle;  // Why there are no stacks.

  // For /proc, which shows no memory under the id of a main thread that has exited.
  int living_thread() const { return threads.empty() ? pid : threads.front().id.tid; }
};

}  // namespace upmi::look
