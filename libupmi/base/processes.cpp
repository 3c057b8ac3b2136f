#include "libupmi/base/processes.hpp"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

// A field of /proc/PID/stat, numbered as in proc(5).
unsigned stat_field(int pid, std::size_t number) {
  const std::string stat = read_proc_file(pid, "stat");
  // Field 2 is the program's name in brackets, which may hold any character.
  const std::size_t name_end = stat.rfind(')');
  if (name_end == std::string::npos) return 0;
  const auto fields = split(std::string_view(stat).substr(name_end), ' ');
  return number - 2 < fields.size() ? parse_number<unsigned>(fields[number - 2]).value_or(0) : 0;
}

}  // namespace

std::string read_proc_file(int pid, const char* file) try {
  return read_file(concat("/proc/", pid, '/', file));
} catch (const SystemError&) {
  return {};
}

int parent_of(int pid) { return static_cast<int>(stat_field(pid, 4)); }

InitialEnvironment::InitialEnvironment(int pid)
    : entries_(concat('\0', read_proc_file(pid, "environ"))) {}

bool InitialEnvironment::agrees_on(const char* name) const {
  const std::string label = concat('\0', name, '=');
  const std::size_t start = entries_.find(label);
  const std::string_view value = start == std::string::npos ? "" : &entries_[start + label.size()];
  return is_known() && value == environment_variable(name).value_or("");
}

bool InitialEnvironment::agrees_on(std::initializer_list<const char*> names) const {
  return std::ranges::all_of(names, [&](const char* name) { return agrees_on(name); });
}

std::vector<int> ancestors_that_share(std::initializer_list<const char*> variables) {
  std::vector<int> ancestors;
  for (int pid = getppid(); InitialEnvironment(pid).agrees_on(variables); pid = parent_of(pid)) {
    // A /proc of another PID namespace could lead anywhere.
    if (std::ranges::count(ancestors, pid) > 0) break;
    ancestors.push_back(pid);
  }
  return ancestors;
}

int launcher_that_set(std::initializer_list<const char*> variables) {
  const std::vector<int> wrappers = ancestors_that_share(variables);
  return wrappers.empty() ? getppid() : parent_of(wrappers.back());
}

std::vector<int> descriptors_of(int pid) {
  std::vector<int> descriptors;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(concat("/proc/", pid, "/fd").c_str()),
                                                   closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (const auto fd = parse_number<int>(entry->d_name)) descriptors.push_back(*fd);
  }
  return descriptors;
}

std::vector<ino_t> sockets_of(int pid) {
  std::vector<ino_t> sockets;
  for (const int fd : descriptors_of(pid)) {
    // Unlike stat(), this never waits for a file system.
    char target[64] = {};
    if (readlink(concat("/proc/", pid, "/fd/", fd).c_str(), target, sizeof target - 1) < 0)
      continue;
    std::string_view rest = target;
    if (take_until(rest, '[') != "socket:") continue;
    if (const auto socket = parse_number<ino_t>(take_until(rest, ']'))) sockets.push_back(*socket);
  }
  return sockets;
}

std::vector<TcpSocket> tcp_sockets_of(int pid) {
  std::vector<TcpSocket> found;
  const std::vector<ino_t> sockets = sockets_of(pid);
  if (sockets.empty()) return found;
  const std::string table = read_proc_file(pid, "net/tcp") + read_proc_file(pid, "net/tcp6");
  for (const std::string_view row : split(table, '\n')) {
    auto columns = split(row, ' ');
    std::erase(columns, "");
    if (columns.size() < 10) continue;
    TcpSocket socket{.identity = parse_number<ino_t>(columns[9]).value_or(0)};
    if (std::ranges::count(sockets, socket.identity) == 0) continue;
    const std::string_view port = columns[2].substr(columns[2].find(':') + 1);
    std::from_chars(port.data(), port.data() + port.size(), socket.peer_port, 16);
    found.push_back(socket);
  }
  return found;
}

bool is_forked_copy() {
  constexpr unsigned pf_forknoexec = 0x40;
  return (stat_field(getpid(), 9) & pf_forknoexec) != 0;
}

}  // namespace upmi
