// What the kernel tells of a process. Without a usable /proc, the answers are empty or false.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "libupmi/base/processes.hpp"
#include "server/job/verdict.hpp"

namespace upmi::process {

// False if /proc is missing, or belongs to another PID namespace.
bool proc_shows_own_processes();

// From the line that starts with `label`, in a file such as /proc/PID/status.
std::optional<std::uint64_t> number_after(std::string_view table, std::string_view label,
                                          int base = 10);

// Not every kernel keeps these lists.
std::vector<int> listed_children(const std::string& process);

// The process and its descendants, up to a few hundred.
std::vector<int> family_of(int pid);

// What that family has used so far.
Usage usage_of_family(int pid);

bool descends_from(int pid, int ancestor);

// Whether a process has begun to exit, so that a kill can no longer change its status.
bool is_dying(int pid);

// Whether SIGKILL has been sent to it. The kernel may hold it in a system call all the same.
bool has_had_sigkill(int pid);

// Whether its parent can have its status. A large process takes seconds from dying to this.
bool has_ended(int pid);

// False once the process has ended and, if it is a child of this process, has been reaped.
bool is_running_or_unreaped(int pid);

// For a process that has ended, and that its parent has yet to reap.
std::optional<Exit> exit_of_zombie(int pid);

bool is_dumping_core(int pid);

struct CoreDump {
  int pid = 0;
  int signal = 0;  // Older kernels do not tell, and it is 0.
};
// Of the process or a descendant. It costs next to nothing where core files are off.
std::optional<CoreDump> core_dump_in_family(int pid);

std::string command_name(int pid);  // As in ps(1).
bool is_shell(int pid);
bool is_path_of_shell(std::string_view path);

// Paths, or names such as "pipe:[123]". Nothing if a running process hides them.
std::optional<std::vector<std::string>> open_files(int pid);
std::vector<std::string> mapped_files(int pid);

// The one of its family that has this socket open, or 0.
int holder_of_socket(int pid, ino_t socket);
// The path of a file that it has mapped, whose name starts like that.
std::optional<std::string> mapped_file(int pid, std::string_view name);

// "running", "sleeping", "stopped", ...
std::string process_state(int pid);

}  // namespace upmi::process
