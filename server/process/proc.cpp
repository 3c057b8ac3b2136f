#include "server/process/proc.hpp"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/bounded.hpp"
#include "server/process/threads.hpp"

namespace upmi::process {
namespace {

using enum StatField;

std::string stat_field(int pid, StatField field) { return Stat(concat(pid)).text(field); }

}  // namespace

std::optional<std::uint64_t> number_after(std::string_view table, std::string_view label,
                                          int base) {
  for (std::string_view line : split(table, '\n')) {
    if (!line.starts_with(label)) continue;
    return std::strtoull(std::string(line.substr(label.size())).c_str(), nullptr, base);
  }
  return std::nullopt;
}

bool proc_shows_own_processes() { return read_proc_link("self") == concat(getpid()); }

std::vector<int> listed_children(const std::string& process) {
  std::vector<int> pids;
  for (const int thread : numbered_entries(process + "/task")) {
    const std::string listed = read_proc(concat(process, "/task/", thread, "/children"));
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

Usage usage_of_family(int pid) {
  std::uint64_t peak_kib = 0;
  std::int64_t ticks = 0;
  for (const int member : family_of(pid)) {
    const std::string status = read_proc(concat(member, "/status"));
    peak_kib = std::max(peak_kib, number_after(status, "VmHWM:").value_or(0));
    const Stat stat(concat(member));
    for (const StatField field :
         {user_time, system_time, user_time_of_children, system_time_of_children}) {
      ticks += stat.number(field);
    }
  }
  return {static_cast<std::int64_t>(peak_kib << 10),
          Duration{std::chrono::seconds{ticks}} / sysconf(_SC_CLK_TCK)};
}

bool descends_from(int pid, int ancestor) {
  while (pid > 1 && pid != ancestor) pid = parent_of(pid);
  return pid == ancestor;
}

int holder_of_socket(int pid, ino_t socket) {
  const auto holds = [&](int each) {
    const std::vector<int> descriptors = numbered_entries(concat(each, "/fd"));
    return std::any_of(descriptors.rbegin(), descriptors.rend(), [&](int fd) {
      return read_proc_link(concat(each, "/fd/", fd)) == concat("socket:[", socket, ']');
    });
  };
  if (holds(pid)) return pid;
  const std::vector<int> family = family_of(pid);
  const auto holder = std::find_if(family.begin() + 1, family.end(), holds);
  return holder == family.end() ? 0 : *holder;
}

std::optional<std::vector<std::string>> open_files(int pid) {
  const std::string folder = concat(pid, "/fd");
  if (!proc_shows_own_processes() ||
      (access(("/proc/" + folder).c_str(), R_OK) != 0 && !has_ended(pid))) {
    return std::nullopt;
  }
  std::vector<std::string> files;
  for (const int fd : numbered_entries(folder))
    files.push_back(read_proc_link(concat(folder, '/', fd)));
  return files;
}

std::vector<std::string> mapped_files(int pid) {
  const std::string maps = read_proc_bounded(pid, "maps");
  std::vector<std::string> paths;
  for (std::string_view line : split(maps, '\n')) {
    line.remove_prefix(std::min(line.find('/'), line.size()));
    if (!line.empty() && (paths.empty() || paths.back() != line)) paths.emplace_back(line);
  }
  return paths;
}

std::optional<std::string> mapped_file(int pid, std::string_view name) {
  for (std::string& path : mapped_files(pid)) {
    if (path.substr(path.rfind('/') + 1).starts_with(name)) return std::move(path);
  }
  return std::nullopt;
}

bool is_dying(int pid) {
  // An exiting process gives up its memory before it closes anything that a peer could notice.
  // Asking where none of its pages are is the cheapest way to learn whether it has any. Unlike a
  // read of its memory, that does not wait for its mmap lock.
  if (syscall(SYS_move_pages, pid, 0L, nullptr, nullptr, nullptr, 0) == 0) return false;
  // Containers and kernels without NUMA refuse that call. /proc tells too, but ten times slower.
  if (errno != EINVAL && !ThreadId{pid, pid}.has_begun_to_exit()) return false;
  // A main thread that left through pthread_exit() looks the same.
  return stat_field(pid, thread_count) == "1" || stat_field(pid, exit_code) != "0";
}

bool has_had_sigkill(int pid) {
  const auto pending = number_after(read_proc(concat(pid, "/status")), "ShdPnd:", 16);
  return (pending.value_or(0) & (1U << (SIGKILL - 1))) != 0;
}

bool has_ended(int pid) {
  const std::string letter = stat_field(pid, state);
  return letter.empty() || (letter == "Z" && stat_field(pid, thread_count) == "1");
}

bool is_running_or_unreaped(int pid) { return !has_ended(pid) || parent_of(pid) == getpid(); }

std::optional<Exit> exit_of_zombie(int pid) {
  const Stat stat(concat(pid));
  if (stat.text(state) != "Z") return std::nullopt;
  const int status = static_cast<int>(stat.number(exit_code));
  return WIFSIGNALED(status) ? Exit{0, WTERMSIG(status)} : Exit{WEXITSTATUS(status)};
}

bool is_dumping_core(int pid) {
  return contains_any(read_proc(concat(pid, "/status")), {"\nCoreDumping:\t1"});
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

std::string command_name(int pid) { return std::string(trim(read_proc(concat(pid, "/comm")))); }

bool is_shell(int pid) { return is_path_of_shell(read_proc_link(concat(pid, "/exe"))); }

bool is_path_of_shell(std::string_view path) {
  return std::ranges::any_of(std::array{"/sh", "/dash", "/bash", "/ksh", "/zsh", "/csh", "/tcsh"},
                             [&](const char* shell) { return path.ends_with(shell); });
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
