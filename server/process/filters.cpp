#include "server/process/filters.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"
#include "server/process/threads.hpp"

namespace upmi::process {
namespace {

std::string link_to(int pid, int fd) { return concat("/proc/", pid, "/fd/", fd); }

// The link's own mode tells which end of a pipe the descriptor is.
bool is_open_for(mode_t access, int pid, int fd) {
  struct stat link {};
  return lstat(link_to(pid, fd).c_str(), &link) == 0 && (link.st_mode & access) != 0;
}

}  // namespace

std::optional<ino_t> pipe_behind(int pid, int fd) {
  // Without this flag, a file on a network file system would make the call wait for its server.
  struct statx file {};
  if (statx(AT_FDCWD, link_to(pid, fd).c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO,
            &file) != 0 ||
      !S_ISFIFO(file.stx_mode)) {
    return std::nullopt;
  }
  return file.stx_ino;
}

std::optional<ino_t> input_pipe_of(int pid) {
  // Until a shell has moved the new pipe there, its standard input is that of its parent.
  const std::vector<int> open =
      is_shell(pid) ? numbered_entries(concat(pid, "/fd")) : std::vector{STDIN_FILENO};
  // The shell may move the pipe meanwhile. It is then found at a lower descriptor.
  for (std::size_t index = open.size(); index-- > 0;) {
    const auto pipe =
        is_open_for(S_IRUSR, pid, open[index]) ? pipe_behind(pid, open[index]) : std::nullopt;
    if (pipe) return pipe;
  }
  return std::nullopt;
}

// Compares names, since stat(2) on one of the writer's files could wait for a file system.
bool feeds_input_of(int writer, int reader) {
  const std::string input = read_proc_link(concat(reader, "/fd/", STDIN_FILENO));
  return std::ranges::any_of(numbered_entries(concat(writer, "/fd")), [&](int fd) {
    return fd > STDERR_FILENO && read_proc_link(concat(writer, "/fd/", fd)) == input &&
           is_open_for(S_IWUSR, writer, fd);
  });
}

// Opening a file on a disk is an uninterruptible sleep.
bool is_opening_named_pipe(int pid) {
  return main_halt(pid).call == SYS_openat && ThreadStatus::of({pid, pid}).state == 'S';
}

bool is_common_filter(int pid) {
  const std::array known{"tee",  "cat", "grep", "sed",    "awk",  "gawk", "mawk",  "cut", "tr",
                         "sort", "ts",  "tail", "logger", "gzip", "pigz", "bzip2", "xz",  "zstd"};
  return std::ranges::count(known, command_name(pid)) > 0 && pipe_behind(pid, STDIN_FILENO);
}

}  // namespace upmi::process
