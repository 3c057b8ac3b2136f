// The supervisor's end of upmi-stacks. libdw runs in that process, so that it is loaded only when
// it is needed, and so that a damaged file cannot bring the job down.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "libupmi/base/system.hpp"
#include "server/look/sample.hpp"

namespace upmi::look {

// Owns the socket to upmi-stacks. That process starts on demand, also after a crash, and ends when
// the socket closes or the calling thread ends. HostSampler and CrashReader have one each. A call
// blocks until its deadline at most.
class Unwinder {
 public:
  // Stores the pid of upmi-stacks in `pid`, for other threads to read.
  explicit Unwinder(std::atomic<int>& pid);

  // Why there can be no stacks at all, if that is so.
  std::optional<std::string> why_missing() const;

  // Turns the threads' captures into stacks. Throws std::runtime_error.
  void unwind(const std::vector<ProcessSample*>& samples, Instant deadline);
  // Gives the frames their files and lines. Throws std::runtime_error.
  void find_lines(std::vector<Place>& places, Instant deadline);
  // By pid. A failure is told in `why_none`.
  std::map<int, PythonStacks> python_stacks(const std::vector<int>& pids, Instant deadline);
  // Throws std::runtime_error.
  CrashStack read_crash(const ReadCrash& request, Instant deadline);

  void stop() { socket_.reset(); }

 private:
  void ensure_running();
  void send(const Request& request, Instant deadline, int attached = -1);
  template <class Question>
  typename Question::Answer ask(Question question, Instant deadline, int attached = -1);
  [[noreturn]] void fail(Instant deadline);

  std::optional<std::string> program_;
  std::atomic<int>& pid_;
  Descriptor socket_;
};

}  // namespace upmi::look
