#include "libupmi/base/processes.hpp"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi {

std::string read_proc(const std::string& path) try {
  return read_file("/proc/" + path);
} catch (const SystemError&) {
  return {};
}

std::string read_proc_link(const std::string& path) {
  char target[PATH_MAX];
  const ssize_t size = readlink(("/proc/" + path).c_str(), target, sizeof target);
  return {target, size > 0 ? static_cast<std::size_t>(size) : 0};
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

Stat::Stat(const std::string& process) {
  const std::string stat = read_proc(process + "/stat");
  // Field 2 is the program's name in brackets, which may hold any character.
  const std::size_t name_end = stat.rfind(") ");
  if (name_end != std::string::npos) fields_ = trim(std::string_view(stat).substr(name_end + 2));
}

std::string Stat::text(StatField field) const {
  const auto fields = split(fields_, ' ');
  const auto index = static_cast<std::size_t>(field) - static_cast<std::size_t>(StatField::state);
  return index < fields.size() ? std::string(fields[index]) : "";
}

std::int64_t Stat::number(StatField field) const {
  return parse_number<std::int64_t>(text(field)).value_or(0);
}

int parent_of(int pid) { return static_cast<int>(Stat(concat(pid)).number(StatField::parent)); }

InitialEnvironment::InitialEnvironment(int pid) {
  const std::string text = read_proc(concat(pid, "/environ"));
  for (std::string_view rest = text; !rest.empty();) entries_.emplace_back(take_until(rest, '\0'));
}

std::optional<std::string_view> InitialEnvironment::value_of(const char* name) const {
  for (std::string_view entry : entries_) {
    if (take_until(entry, '=') == name) return entry.empty() ? std::nullopt : std::optional(entry);
  }
  return std::nullopt;
}

bool InitialEnvironment::agrees_on(const char* name) const {
  return is_known() && value_of(name) == environment_variable(name);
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

std::vector<ino_t> sockets_of(int pid) {
  std::vector<ino_t> sockets;
  for (const int fd : numbered_entries(concat(pid, "/fd"))) {
    // Unlike stat(), this never waits for a file system.
    const std::string target = read_proc_link(concat(pid, "/fd/", fd));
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
  const std::string table =
      read_proc(concat(pid, "/net/tcp")) + read_proc(concat(pid, "/net/tcp6"));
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
  constexpr std::int64_t pf_forknoexec = 0x40;
  return (Stat(concat(getpid())).number(StatField::flags) & pf_forknoexec) != 0;
}

}  // namespace upmi
