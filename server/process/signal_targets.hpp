// Finds the processes of a rank that should get a signal.
//
// A signal to the whole process group would miss a program that has a group of its own, and would
// kill the workers and filters on which a program relies while it saves its work. So upmi walks
// down from the rank, through shells and wrappers, and stops at a process that handles the signal.
#pragma once

#include <span>
#include <vector>

namespace upmi::process {

struct SignalTarget {
  int pid = 0;
  bool handles_signal = false;
  bool is_shell = false;
  bool has_exit_trap = false;
  bool is_reading = false;  // Such a shell may be taking its command's output, as for $(...).
  // A background job, beside a program in the foreground that handles the signal.
  bool is_helper = false;
  // It ends by itself: a filter such as tee with its input, and timeout(1) with its child. timeout
  // would also pass the signal on twice, and to every process below it.
  bool is_skipped = false;
  // It is skipped because it waits for a program to open a named pipe, which may never happen.
  bool is_opening_pipe = false;
  // A background job that ignores the signal, as all do with SIGINT, is not going to end.
  bool is_worth_awaiting = true;
  // The process above this one that handles the signal, or 0. While that process lives, it decides
  // what becomes of this one.
  int guardian = 0;
};

// Parents come before their children. `program` is a process that is known to be no filter, or 0.
std::vector<SignalTarget> find_signal_targets(std::span<const int> roots, int signal, int program);

}  // namespace upmi::process
