#include "server/process/filters.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"

namespace upmi::process {
namespace {

std::string link_to(int pid, int fd) { return concat("/proc/", pid, "/fd/", fd); }

// The link's own mode tells which end of the pipe it is.
std::optional<int> input_descriptor(int pid) {
  const auto reads_a_pipe = [&](int fd) {
    struct stat link {};
    return lstat(link_to(pid, fd).c_str(), &link) == 0 && (link.st_mode & S_IRUSR) != 0 &&
           pipe_behind(pid, fd);
  };
  if (!is_shell(pid))
    return reads_a_pipe(STDIN_FILENO) ? std::optional(STDIN_FILENO) : std::nullopt;
  // Until it has moved the new pipe there, its standard input is that of its parent.
  const std::vector<int> open = numbered_entries(concat(pid, "/fd"));
  const auto found = std::find_if(open.rbegin(), open.rend(), reads_a_pipe);
  return found == open.rend() ? std::nullopt : std::optional(*found);
}

}  // namespace

std::optional<ino_t> pipe_behind(int pid, int fd) {
  struct stat file {};
  if (stat(link_to(pid, fd).c_str(), &file) != 0 || !S_ISFIFO(file.st_mode)) return std::nullopt;
  return file.st_ino;
}

std::optional<ino_t> input_pipe_of(int pid) {
  const auto fd = input_descriptor(pid);
  return fd ? pipe_behind(pid, *fd) : std::nullopt;
}

bool input_has_ended(int pid) {
  if (!pipe_behind(pid, STDIN_FILENO)) return false;
  const Descriptor input(
      open(link_to(pid, STDIN_FILENO).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  pollfd state{input.get(), 0, 0};
  return poll(&state, 1, 0) == 1 && (state.revents & POLLHUP) != 0;
}

bool is_common_filter(int pid) {
  const std::string name = read_proc(concat(pid, "/comm")).value_or("");
  const std::array known{"tee",  "cat", "grep", "sed",    "awk",  "gawk", "mawk",  "cut", "tr",
                         "sort", "ts",  "tail", "logger", "gzip", "pigz", "bzip2", "xz",  "zstd"};
  return std::ranges::count(known, trim(name)) > 0 && pipe_behind(pid, STDIN_FILENO);
}

void signal_all_but_filters(int leader, int signal) {
  std::vector<int> others = family_of(leader);
  const auto filters =
      std::erase_if(others, [&](int pid) { return pid != leader && is_common_filter(pid); });
  if (filters == 0) {
    kill(-leader, signal);
    return;
  }
  for (const int pid : others) {
    if (getpgid(pid) == leader) kill(pid, signal);
  }
}

}  // namespace upmi::process
