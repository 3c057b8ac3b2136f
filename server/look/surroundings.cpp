#include "server/look/surroundings.hpp"

#include <linux/capability.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <string_view>
#include <vector>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"

namespace upmi::look {
namespace {

// By inode.
std::set<ino_t> tcp_sockets_of(int pid) {
  std::set<ino_t> sockets;
  for (const int number : numbered_entries(concat(pid, "/fd"))) {
    const std::string path = concat("/proc/", pid, "/fd/", number);
    std::string target(sizeof "socket:" - 1, '\0');
    // Any other file may lie on a file system that hangs.
    if (readlink(path.c_str(), target.data(), target.size()) < 0 || target != "socket:") continue;
    char protocol[32] = {};
    struct stat status {};
    getxattr(path.c_str(), "system.sockprotoname", protocol, sizeof protocol - 1);
    if (std::string_view(protocol).starts_with("TCP") && stat(path.c_str(), &status) == 0)
      sockets.insert(status.st_ino);
  }
  return sockets;
}

}  // namespace

std::optional<std::string> why_tracing_is_forbidden() {
  // This process does not trace itself, so any other error comes from a filter of system calls.
  if (ptrace(PTRACE_INTERRUPT, getpid(), nullptr, nullptr) != 0 && errno != ESRCH) {
    return concat("tracing is forbidden (", error_text(errno),
                  "); a container needs ptrace allowed");
  }
  const std::string yama = read_proc("sys/kernel/yama/ptrace_scope");
  const int scope = parse_number<int>(trim(yama)).value_or(0);
  const auto capabilities = process::number_after(read_proc("self/status"), "CapEff:", 16);
  const bool is_privileged = (capabilities.value_or(0) >> CAP_SYS_PTRACE & 1) != 0;
  if (scope < (is_privileged ? 3 : 2)) return std::nullopt;
  return concat("tracing is forbidden; kernel.yama.ptrace_scope is ", scope, ", and 1 would do");
}

Children children_of(int pid) {
  std::vector<int> children = process::family_of(pid);
  std::erase(children, pid);
  if (children.empty()) return Children::none;
  const std::set<ino_t> inherited = tcp_sockets_of(pid);
  const bool has_own_socket = std::ranges::any_of(children, [&](int child) {
    return !std::ranges::includes(inherited, tcp_sockets_of(child));
  });
  return has_own_socket ? Children::networked : Children::local;
}

}  // namespace upmi::look
