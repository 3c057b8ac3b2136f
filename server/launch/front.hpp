// A launcher is two processes, so that either can clean up when the other is killed.
//
// The front is the one that the user started. It stays in the shell's job, where it gets signals
// and may read the terminal. Its child, the supervisor, has a session of its own and runs the job.
#pragma once

#include <optional>

#include "server/launch/watchdog.hpp"

namespace upmi::launch {

struct FrontOptions {
  bool relays_terminal = false;  // A terminal on standard input reaches the supervisor as a pipe.
  bool adopts_orphans = true;    // Which is how daemons are found, and killed after a failure.
  Watchdog* watchdog = nullptr;
};

// Returns twice: with nothing in the supervisor, and in the front with the status to exit with.
std::optional<int> fork_supervisor(FrontOptions options);

// In the supervisor: whether a signal from this process has gone to the ranks as well. A scheduler
// or a service manager started the launcher, and signals the whole tree of processes below it. A
// user's shell or pkill finds processes by name, and so reaches only upmi's two.
bool signals_whole_job(int sender);

}  // namespace upmi::launch
