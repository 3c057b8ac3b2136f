// Tells filters, such as the tee or grep behind a program, from a rank's other processes.
#pragma once

#include <sys/types.h>

#include <optional>

namespace upmi::process {

// Pipes are known by their inodes.
std::optional<ino_t> pipe_behind(int pid, int fd);
// The pipe that is its standard input, or is about to be in a shell that has just forked.
std::optional<ino_t> input_pipe_of(int pid);

// Whether `writer` has a descriptor above 2 that writes to the standard input of `reader`.
bool feeds_input_of(int writer, int reader);
// Whether the process sleeps in open(2), as it does until a named pipe's other end is opened.
bool is_opening_named_pipe(int pid);

// By name, since any other reader of a pipe may be the program itself.
bool is_common_filter(int pid);

}  // namespace upmi::process
