// Finds the place of a crash, in a core file or in a thread that CrashTracer holds.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/job/death.hpp"
#include "server/look/unwinder.hpp"

namespace upmi::look {

struct CrashReading {
  CrashPlace place;
  std::string why_unknown;  // Why the place or its lines are missing, if there was a stack.
  std::string core_file;    // These two are as in CrashStack.
  int other_pid = 0;
};

// Owns a process of upmi-stacks from its first reading on. That process reads each of the program's
// files once, however many ranks crash. One worker thread calls this class. A call blocks until its
// deadline at most, and reports its failure in `why_unknown`.
class CrashReader {
 public:
  // `candidates` are files that may be the core of `pid`, with the likeliest first.
  CrashReading read_core(int pid, const std::vector<std::string>& candidates, Instant deadline);
  // The thread has to be stopped.
  CrashReading read_thread(int tid, const Capture& registers, Instant deadline);

  // As in StackSampler. Any thread may call this.
  int unwinder_pid() const { return unwinder_pid_; }

 private:
  void read(const ReadCrash& request, Instant deadline, CrashReading& reading);

  std::atomic<int> unwinder_pid_ = 0;
  std::optional<Unwinder> unwinder_;
  std::map<StackFrame, std::vector<StackFrame>> known_lines_;
};

}  // namespace upmi::look
