#include "server/process/proc.hpp"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::process {
namespace {

// Fields of /proc/PID/stat, as numbered in proc(5).
enum StatField { state = 3, thread_count = 20, exit_code = 52 };

std::string stat_field(int pid, StatField field) {
  const std::string stat = read_proc(concat(pid, "/stat")).value_or("");
  const std::size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return {};
  const auto fields = split(trim(std::string_view(stat).substr(name_end + 2)), ' ');
  const std::size_t index = field - state;
  return index < fields.size() ? std::string(fields[index]) : "";
}

}  // namespace

std::optional<std::string> read_proc(const std::string& path) {
  try {
    return read_file("/proc/" + path);
  } catch (const SystemError&) {
    return std::nullopt;
  }
}

std::vector<int> numbered_entries(const std::string& path) {
  std::vector<int> numbers;
  const auto close = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> directory(opendir(("/proc/" + path).c_str()));
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) {
    if (const auto number = parse_number<int>(entry->d_name)) numbers.push_back(*number);
  }
  return numbers;
}

std::vector<int> listed_children(const std::string& process) {
  std::vector<int> pids;
  for (const int thread : numbered_entries(process + "/task")) {
    const std::string listed =
        read_proc(concat(process, "/task/", thread, "/children")).value_or("");
    for (const std::string_view word : split(trim(listed), ' ')) {
      if (const auto pid = parse_number<int>(word)) pids.push_back(*pid);
    }
  }
  return pids;
}

// One that forks without end must not hold up a kill.
std::vector<int> family_of(int pid) {
  constexpr std::size_t most_examined = 256;
  std::vector<int> family = {pid};
  for (std::size_t i = 0; i < std::min(family.size(), most_examined); ++i) {
    const std::vector<int> children = listed_children(concat(family[i]));
    family.insert(family.end(), children.begin(), children.end());
  }
  return family;
}

int holder_of_socket(int pid, ino_t socket) {
  const auto holds = [&](int each) {
    const std::vector<int> descriptors = numbered_entries(concat(each, "/fd"));
    return std::any_of(descriptors.rbegin(), descriptors.rend(), [&](int fd) {
      char target[64] = {};
      return readlink(concat("/proc/", each, "/fd/", fd).c_str(), target, sizeof target - 1) > 0 &&
             target == concat("socket:[", socket, ']');
    });
  };
  if (holds(pid)) return pid;
  const std::vector<int> family = family_of(pid);
  const auto holder = std::find_if(family.begin() + 1, family.end(), holds);
  return holder == family.end() ? 0 : *holder;
}

std::optional<std::string> mapped_file(int pid, std::string_view name) {
  const std::string maps = read_proc(concat(pid, "/maps")).value_or("");
  for (std::string_view line : split(maps, '\n')) {
    line.remove_prefix(std::min(line.find('/'), line.size()));
    if (line.substr(line.rfind('/') + 1).starts_with(name)) return std::string(line);
  }
  return std::nullopt;
}

bool only_waits(int pid) {
  const std::vector<int> threads = numbered_entries(concat(pid, "/task"));
  return !threads.empty() && std::ranges::all_of(threads, [&](int thread) {
    // The number of the system call that it sleeps in, and then its arguments.
    const std::string text = read_proc(concat(pid, "/task/", thread, "/syscall")).value_or("");
    const std::vector<std::string_view> call = split(text, ' ');
    const long number = call.size() > 4 ? parse_number<long>(call[0]).value_or(-1) : -1;
    const auto argument = [&](std::size_t index) {
      return std::strtoull(std::string(call[index]).c_str(), nullptr, 0);
    };
    // The progress threads of MPI libraries have a limit too, of half an hour or more.
    const auto is_long = [&](std::size_t index) {
      return static_cast<std::uint32_t>(argument(index)) > 60'000;
    };
#ifdef SYS_poll
    if (number == SYS_poll) return is_long(3);
    if (number == SYS_epoll_wait) return is_long(4);
#endif
    if (number == SYS_epoll_pwait) return is_long(4);
    // These two point at their limit.
    return (number == SYS_futex && argument(4) == 0) || (number == SYS_ppoll && argument(3) == 0);
  });
}

bool is_dying(int pid) {
  // An exiting process gives up its memory before it closes anything that a peer could notice.
  // Asking for a byte at address 0 is the cheapest way to learn whether it has any.
  char byte = 0;
  const iovec here{&byte, 1};
  const iovec there{nullptr, 1};
  if (process_vm_readv(pid, &here, 1, &there, 1, 0) >= 0 || errno != ESRCH) return false;
  // A main thread that left through pthread_exit() looks the same.
  return stat_field(pid, thread_count) == "1" || stat_field(pid, exit_code) != "0";
}

bool has_ended(int pid) {
  const std::string letter = stat_field(pid, state);
  return letter.empty() || (letter == "Z" && stat_field(pid, thread_count) == "1");
}

bool is_dumping_core(int pid) {
  return contains_any(read_proc(concat(pid, "/status")).value_or(""), {"\nCoreDumping:\t1"});
}

std::optional<CoreDump> core_dump_in_family(int pid) {
  rlimit size{};
  if (prlimit(pid, RLIMIT_CORE, nullptr, &size) == 0 && size.rlim_cur == 0) return std::nullopt;
  const std::vector<int> family = family_of(pid);
  const auto dumper = std::ranges::find_if(family, is_dumping_core);
  if (dumper == family.end()) return std::nullopt;
  const int wait_status = parse_number<int>(stat_field(*dumper, exit_code)).value_or(0);
  return CoreDump{*dumper, WTERMSIG(wait_status)};
}

bool is_shell(int pid) {
  char path[PATH_MAX];
  const ssize_t size = readlink(concat("/proc/", pid, "/exe").c_str(), path, sizeof path);
  const std::string_view name(path, size > 0 ? size : 0);
  return std::ranges::any_of(std::array{"/sh", "/dash", "/bash", "/ksh", "/zsh", "/csh", "/tcsh"},
                             [&](const char* shell) { return name.ends_with(shell); });
}

std::string process_state(int pid) {
  constexpr std::pair<std::string_view, const char*> names[] = {{"R", "running"},
                                                                {"S", "sleeping"},
                                                                {"D", "in uninterruptible I/O"},
                                                                {"T", "stopped"},
                                                                {"t", "stopped by a debugger"},
                                                                {"Z", "exiting"}};
  const std::string letter = stat_field(pid, state);
  for (const auto& [code, name] : names) {
    if (code == letter) return name;
  }
  return "in an unknown state";
}

}  // namespace upmi::process
