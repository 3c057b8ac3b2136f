// Captures the registers and the stack of each thread of one process.
//
// A ptrace stop makes some system calls return early, and Tracer can repair only the common ones.
// So a thread that sleeps is read from /proc instead, and a thread that runs is stopped only while
// it is seen to compute. A passive query stops no thread: it has perf sample the running ones.
//
// A capture shows one moment. It is made during a stop, or by perf, or else counts only if the
// scheduler's counters prove that the thread has not run meanwhile.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/look/sample.hpp"
#include "server/look/tracer.hpp"

namespace upmi::look {

// Owns the latest sample, and a Tracer for each thread that has needed one. HostSampler calls it,
// from one thread at a time. Capturing reads the process's memory, which can block for ever.
class ProcessSampler {
 public:
  struct Options {
    Instant deadline;            // A thread that has not been captured by then gets no stack.
    Instant keep_stopped_until;  // For running threads that have to be stopped. See resume().
    bool passive = false;        // As in StackQuery.
  };

  explicit ProcessSampler(int pid) : sample_{pid} {}

  ProcessSample& sample() { return sample_; }

  // Takes a new sample. Throws std::runtime_error if /proc cannot be read just now.
  void capture_all(const Options& options);
  // For the threads whose stack could not be unwound to its end. Such a thread was caught at a bad
  // moment, or needs more of its stack, or registers that /proc does not show. So now a sleeping
  // thread is stopped too, if that does no harm. A thread that cannot be captured again keeps what
  // it had.
  void capture_again();
  bool is_worth_capturing_again() const;

  // For py-spy, which reads later: captures the threads that run Python anew, and keeps stopped
  // those that would otherwise move on. The options must not be passive.
  void hold_python_threads(const Options& options);
  // Whether the thread is certainly still where it was captured. Call it before resume().
  bool has_stood_still(int tid) const;

  // Lets the threads that are kept stopped go on.
  void resume();
  // Removes the breakpoints that need ptrace, so that no thread stays traced.
  void detach();
  std::shared_ptr<Tracer> tracer_of(int tid);

 private:
  struct Attempt;
  // The registers that a stop has shown of a sleeping thread. They hold until the thread wakes.
  struct SleeperRegisters {
    std::uint64_t sleeps = 0;
    Registers registers;
    // The call may have returned right after the stop, and the next sleep may be in other frames.
    std::string inner_frames;
  };

  // `plan` says how to go about each thread, or returns nullopt to leave the thread alone.
  void recapture(const std::function<std::optional<Attempt>(ThreadSample&)>& plan);
  void capture(std::vector<Attempt> attempts);
  // These four return false if the thread is to be tried again.
  bool try_to_capture(Attempt& attempt);
  bool capture_sleeper(Attempt& attempt);
  bool stop_and_capture(ThreadSample& thread, bool hold);
  bool capture_restless_sleeper(Attempt& attempt);
  void copy_stack(int tid, Capture& capture) const;
  void note_missing_pages(const ThreadSample& thread);
  void note_refusal(const ThreadSample& thread, int error);

  ProcessSample sample_;
  Options options_;
  std::map<int, std::shared_ptr<Tracer>> tracers_;  // By thread id, like the next two.
  std::map<int, SleeperRegisters> sleepers_;
  std::map<int, std::set<std::uint64_t>> outer_pages_;  // Those that earlier captures have lacked.
};

}  // namespace upmi::look
