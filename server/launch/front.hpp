// A launcher is two processes, so that either can clean up when the other is killed.
//
// The front is the one that the user started. It stays in the shell's job, where it gets signals
// and may read the terminal. Its child, the supervisor, has a session of its own and runs the job.
#pragma once

#include <optional>

namespace upmi::launch {

struct FrontOptions {
  bool relays_terminal = false;  // A terminal on standard input reaches the supervisor as a pipe.
  bool adopts_orphans = true;    // Which is how daemons are found, and killed after a failure.
};

// Returns twice: with nothing in the supervisor, and in the front with the status to exit with.
std::optional<int> fork_supervisor(FrontOptions options);

}  // namespace upmi::launch
