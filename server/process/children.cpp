#include "server/process/children.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "server/io/loop.hpp"
#include "server/process/proc.hpp"

namespace upmi::process {
namespace {

// The kernel's own word: /proc may belong to another PID namespace.
bool is_child(int pid) {
  siginfo_t info{};
  return waitid(pid == -1 ? P_ALL : P_PID, std::max(pid, 0), &info, WEXITED | WNOHANG | WNOWAIT) ==
         0;
}

// Without /proc, the kernel can only be asked about one pid at a time. Pids are given out in order,
// so those just after our own are tried first.
std::vector<int> guess_children() {
  constexpr int all_pids = 1 << 22;
  constexpr int likely_pids = 1 << 15;
  const int own = getpid();
  std::vector<int> pids;
  for (int step = 1; step < (pids.empty() ? all_pids : likely_pids); ++step) {
    const int pid = (own + step) % all_pids;
    if (pid != 0 && is_child(pid)) pids.push_back(pid);
  }
  return pids;
}

Usage usage_from(const rusage& used) {
  const auto time = [](const timeval& spent) {
    return std::chrono::seconds{spent.tv_sec} + std::chrono::microseconds{spent.tv_usec};
  };
  return {std::int64_t{used.ru_maxrss} << 10, time(used.ru_utime) + time(used.ru_stime)};
}

}  // namespace

bool reap_children(const std::function<void(int pid, const Exit&)>& on_exit,
                   const std::function<void(int tid)>& on_stop) {
  while (true) {
    int status = 0;
    rusage used{};
    const int pid = wait4(-1, &status, WNOHANG, &used);
    if (pid <= 0) return pid == 0;
    if (WIFSIGNALED(status)) {
      on_exit(pid, {0, WTERMSIG(status), WCOREDUMP(status) != 0, usage_from(used)});
    } else if (WIFEXITED(status)) {
      on_exit(pid, {.code = WEXITSTATUS(status), .usage = usage_from(used)});
    } else if (on_stop) {
      on_stop(pid);
    }
  }
}

void await_children(Duration limit) {
  const Duration end = io::monotonic_now() + limit;
  while (reap_children([](int, const Exit&) {}) && io::monotonic_now() < end) usleep(1000);
}

std::vector<int> list_children() {
  if (!is_child(-1)) return {};
  std::vector<int> pids = listed_children("self");
  if (pids.empty()) pids = numbered_entries("");
  std::erase_if(pids, [](int pid) { return !is_child(pid); });
  return pids.empty() && is_child(-1) ? guess_children() : pids;
}

std::vector<int> list_descendants() {
  std::vector<int> descendants;
  const bool has_proc = proc_shows_own_processes();
  for (const int child : list_children()) {
    for (const int pid : has_proc ? family_of(child) : std::vector{child})
      descendants.push_back(pid);
  }
  return descendants;
}

// A killed child's children become ours, so repeat until there are none.
std::vector<int> kill_descendants(const std::function<bool(int pid)>& is_spared) {
  constexpr std::chrono::seconds patience{2};
  Duration last_death = io::monotonic_now();
  for (useconds_t pause = 50;; pause = std::min<useconds_t>(2 * pause, 5000)) {
    reap_children([&](int, const Exit&) { last_death = io::monotonic_now(); });
    std::vector<int> left = list_children();
    std::erase_if(left, is_spared);
    for (const int pid : left) kill(pid, SIGKILL);
    if (left.empty() || io::monotonic_now() - last_death > patience) return left;
    usleep(pause);
  }
}

}  // namespace upmi::process
