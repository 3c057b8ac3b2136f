#include "server/process/children.hpp"

#include <dirent.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/io/loop.hpp"

namespace upmi::process {
namespace {

// Fields of /proc/PID/stat, as numbered in proc(5).
enum StatField { state = 3, thread_count = 20, exit_code = 52 };

std::optional<std::string> read_proc(const std::string& path) {
  try {
    return read_file("/proc/" + path);
  } catch (const SystemError&) {
    return std::nullopt;
  }
}

std::string stat_field(int pid, StatField field) {
  const std::string stat = read_proc(concat(pid, "/stat")).value_or("");
  const std::size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return {};
  const auto fields = split(trim(std::string_view(stat).substr(name_end + 2)), ' ');
  const std::size_t index = field - state;
  return index < fields.size() ? std::string(fields[index]) : "";
}

std::vector<int> numbered_entries(const char* folder) {
  std::vector<int> numbers;
  const auto close = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> directory(opendir(folder));
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) {
    if (const auto number = parse_number<int>(entry->d_name)) numbers.push_back(*number);
  }
  return numbers;
}

// The kernel's own word: /proc may belong to another PID namespace.
bool is_child(int pid) {
  siginfo_t info{};
  return waitid(pid == -1 ? P_ALL : P_PID, std::max(pid, 0), &info, WEXITED | WNOHANG | WNOWAIT) ==
         0;
}

}  // namespace

bool reap_children(const std::function<void(int pid, const Exit&)>& on_exit) {
  while (true) {
    int status = 0;
    const int pid = waitpid(-1, &status, WNOHANG);
    if (pid <= 0) return pid == 0;
    on_exit(pid, WIFSIGNALED(status) ? Exit{0, WTERMSIG(status)} : Exit{WEXITSTATUS(status), 0});
  }
}

void await_children(Duration limit) {
  const Duration end = io::monotonic_now() + limit;
  while (reap_children([](int, const Exit&) {}) && io::monotonic_now() < end) usleep(1000);
}

std::vector<int> list_children() {
  std::vector<int> pids;
  if (!is_child(-1)) return pids;
  for (const int thread : numbered_entries("/proc/self/task")) {
    const std::string listed = read_proc(concat("self/task/", thread, "/children")).value_or("");
    for (const std::string_view word : split(trim(listed), ' ')) {
      if (const auto pid = parse_number<int>(word)) pids.push_back(*pid);
    }
  }
  // Not every kernel keeps those lists.
  if (pids.empty()) pids = numbered_entries("/proc");
  std::erase_if(pids, [](int pid) { return !is_child(pid); });
  return pids;
}

// A killed child's children become ours, so repeat until there are none.
std::vector<int> kill_descendants(const std::vector<int>& spared) {
  constexpr std::chrono::seconds patience{2};
  Duration last_death = io::monotonic_now();
  for (useconds_t pause = 50;; pause = std::min<useconds_t>(2 * pause, 5000)) {
    reap_children([&](int, const Exit&) { last_death = io::monotonic_now(); });
    std::vector<int> left = list_children();
    std::erase_if(left, [&](int pid) { return std::count(spared.begin(), spared.end(), pid) > 0; });
    for (const int pid : left) kill(pid, SIGKILL);
    if (left.empty() || io::monotonic_now() - last_death > patience) return left;
    usleep(pause);
  }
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
