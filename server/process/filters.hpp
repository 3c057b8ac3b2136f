// Tells filters, such as the tee or grep behind a program, from a rank's other processes.
#pragma once

#include <sys/types.h>

#include <optional>

namespace upmi::process {

// Pipes are known by their inodes.
std::optional<ino_t> pipe_behind(int pid, int fd);
// The pipe that is its standard input, or is about to be in a shell that has just forked.
std::optional<ino_t> input_pipe_of(int pid);

// Whether it reads a pipe that nobody writes to any more.
bool input_has_ended(int pid);

// By name, since any other reader of a pipe may be the program itself.
bool is_common_filter(int pid);

// Signals the process group that `leader` leads, but not the common filters in it. They end with
// their input, and whoever writes to them would die of SIGPIPE while it cleans up.
void signal_all_but_filters(int leader, int signal);

}  // namespace upmi::process
