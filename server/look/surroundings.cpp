#include "server/look/surroundings.hpp"

#include <linux/capability.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"
#include "server/process/threads.hpp"

namespace upmi::look {
namespace {

// Gloo's event loop is a thread in epoll_wait, and a fork inherits no thread.
bool may_run_gloo(int pid) try {
  return std::ranges::any_of(numbered_entries(concat(pid, "/task")), [&](int tid) {
    const std::optional<process::Halt> halt = process::Halt::of({pid, tid});
    return !halt || halt->is_epoll();
  });
} catch (const SystemError&) {
  return true;
}

// Yama's scope, if that keeps this process from tracing its own descendants.
std::optional<int> forbidding_yama_scope() {
  const std::string yama = read_proc("sys/kernel/yama/ptrace_scope");
  const int scope = parse_number<int>(trim(yama)).value_or(0);
  const auto capabilities = process::number_after(read_proc("self/status"), "CapEff:", 16);
  const bool is_privileged = (capabilities.value_or(0) >> CAP_SYS_PTRACE & 1) != 0;
  return scope < (is_privileged ? 3 : 2) ? std::nullopt : std::optional(scope);
}

}  // namespace

std::string explain_refused_tracing(int error) {
  const std::optional<int> scope = forbidding_yama_scope();
  return concat("tracing is forbidden (", error_text(error), "); ",
                scope ? concat("kernel.yama.ptrace_scope is ", *scope, ", and 1 would do")
                      : "a container needs ptrace allowed, and a program must not be "
                        "set-user-ID, undumpable or traced already");
}

std::optional<std::string> why_tracing_is_forbidden() {
  // This process does not trace itself, so any other error comes from a filter of system calls.
  if (ptrace(PTRACE_INTERRUPT, getpid(), nullptr, nullptr) != 0 && errno != ESRCH)
    return explain_refused_tracing(errno);
  if (forbidding_yama_scope()) return explain_refused_tracing(EPERM);
  return std::nullopt;
}

bool has_active_child(int pid) {
  std::vector<int> children = process::family_of(pid);
  std::erase(children, pid);
  return std::ranges::any_of(children, may_run_gloo);
}

}  // namespace upmi::look
