// Starts a process at a cost that does not grow with the number of open descriptors.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <span>

#include "libupmi/base/system.hpp"
#include "server/process/child_limits.hpp"

namespace upmi::process {

// One digit, for shell scripts; and not one of those that they commonly redirect.
constexpr int pmi_descriptor = 8;
constexpr int connector_descriptor = 18;

// Lets one thread follow a start() that another thread makes, which can block for as long as the
// child's exec does. The kernel itself fills in `pid` before the child runs, and clears
// `is_before_exec` before the program runs. So the program can do nothing, not even exit, before
// has_started() shows it. Only emulators are later than that.
struct CloneProgress {
  std::atomic<int> pid = 0;
  std::atomic<int> is_before_exec = 1;
  std::atomic<bool> has_failed = false;

  bool has_started() const { return pid != 0 && is_before_exec == 0 && !has_failed; }
};

struct ChildSetup {
  const char* path = nullptr;
  const char* const* argv = nullptr;
  const char* const* environment = nullptr;
  const char* directory = nullptr;
  // Standard input, output and error; or -1 for /dev/null.
  std::array<int, 3> streams{-1, -1, -1};
  // What become `pmi_descriptor` and `connector_descriptor`, if anything does.
  int socket = -1;
  int connector = -1;
  std::span<const unsigned long> cpu_mask;
  std::span<const ChildLimit> limits;
  CloneProgress* progress = nullptr;
  // Whoever sets this flag and then finds no pid in `progress` can be sure that no program runs.
  const std::atomic<bool>* is_cancelled = nullptr;
  // The child waits for this before its exec. It runs on a thread of its own, and must not throw.
  std::function<void(int pid)> before_exec;
};

// The process was created, but could not become the program.
struct ExecError : SystemError {
  using SystemError::SystemError;
};

// The child shares our memory and descriptor table until it has moved to a copy of the table's
// first few entries, where a ProcessCloner keeps its slots. So create one before opening many
// descriptors, and one for each thread that clones.
class ProcessCloner {
 public:
  ProcessCloner();

  // The child leads a process group, has no signal blocked, and is killed when the calling thread
  // ends. Throws SystemError or ExecError.
  int start(const ChildSetup& setup);

  // Until this or the next start(), the last child's descriptors stay open here.
  void release_descriptors();

 private:
  Descriptor null_;
  std::array<Descriptor, 5> slots_;
  std::unique_ptr<char[]> stack_;
  bool can_share_table_;
};

}  // namespace upmi::process
