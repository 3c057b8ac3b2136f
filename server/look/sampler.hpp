// Captures the threads of one process.
//
// A stop makes some system calls return early, and the tracer can make up for only the common ones.
// So a thread that sleeps is read from /proc instead, and one that runs is stopped only while it is
// seen to compute. A passive look stops no thread: it has perf sample those that run.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "server/engine/messages.hpp"
#include "server/look/tracer.hpp"
#include "server/process/threads.hpp"

namespace upmi::look {

using Obstacle = engine::CallTimes::Obstacle;

struct Thread {
  process::ThreadId id;
  Activity activity = Activity::running;
  std::optional<process::Halt> halt;
  std::uint64_t sleeps = 0;      // As in ThreadStatus.
  bool works_in_kernel = false;  // So it was not stopped.
  std::optional<Capture> capture;
  Stack stack;  // What upmi-stacks has made of the capture.

  bool is_main() const { return id.tid == id.pid; }
};

class Sampler {
 public:
  explicit Sampler(int pid) : pid_(pid) {}

  int pid() const { return pid_; }

  // A thread that has to be stopped stays so until let_go(), or `hold_until`.
  void sample_all(Deadline deadline, Deadline hold_until, bool passive);
  void let_go() {
    for (auto& each : tracers_) each.second->hold_until({});
  }
  // For the threads whose stack is not complete. It may have been caught at a bad moment, or need
  // registers that /proc does not show, so now a sleeper is stopped too if that does no harm.
  void sample_again(Deadline deadline);
  bool is_worth_sampling_again() const;

  std::shared_ptr<Tracer> tracer_of(int tid);
  void detach() {
    for (auto& each : tracers_) each.second->clear_breakpoint();
  }

  std::vector<Thread> threads;
  std::optional<Obstacle> obstacle;

 private:
  struct Attempt;
  // The registers of a sleeper, which hold until it wakes.
  struct Remembered {
    std::uint64_t sleeps = 0;
    Capture capture;
  };

  void sample(std::vector<Attempt> attempts, Deadline deadline);
  // These return whether they are done with the thread.
  bool try_to_sample(Attempt& attempt, Deadline deadline);
  bool sample_sleeper(Attempt& attempt, const process::ThreadStatus& status, Deadline deadline);
  bool stop_and_capture(Thread& thread, const process::ThreadStatus& status, Deadline deadline);
  static bool begin_perf_sample(Attempt& attempt);
  void note_refusal(int error);

  int pid_;
  Deadline hold_until_{};
  bool passive_ = false;
  std::map<int, std::shared_ptr<Tracer>> tracers_;
  std::map<int, Remembered> remembered_;
};

}  // namespace upmi::look
