// What the kernel tells of a process. Without a usable /proc, the answers are empty or false.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace upmi::process {

// `path` is relative to /proc.
std::optional<std::string> read_proc(const std::string& path);
std::vector<int> numbered_entries(const std::string& path);

// Not every kernel keeps these lists.
std::vector<int> listed_children(const std::string& process);

// The process and its descendants, up to a few hundred.
std::vector<int> family_of(int pid);

// Whether a process has begun to exit, so that a kill can no longer change its status.
bool is_dying(int pid);

// Whether its parent can have its status. A large process takes seconds from dying to this.
bool has_ended(int pid);

bool is_dumping_core(int pid);

struct CoreDump {
  int pid = 0;
  int signal = 0;  // Older kernels do not tell, and it is 0.
};
// Of the process or a descendant. It costs next to nothing where core files are off.
std::optional<CoreDump> core_dump_in_family(int pid);

bool is_shell(int pid);

// The one of its family that has this socket open, or 0.
int holder_of_socket(int pid, ino_t socket);
// The path of a file that it has mapped, whose name starts like that.
std::optional<std::string> mapped_file(int pid, std::string_view name);
// Whether all its threads sleep until another thread or a descriptor wakes them, and no timer soon
// will.
bool only_waits(int pid);

// "running", "sleeping", "stopped", ...
std::string process_state(int pid);

}  // namespace upmi::process
