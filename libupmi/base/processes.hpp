// What /proc says about a process. What cannot be read counts as empty.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

namespace upmi {

// `path` is relative to /proc in these three.
std::string read_proc(const std::string& path);
std::string read_proc_link(const std::string& path);
std::vector<int> numbered_entries(const std::string& path);

// As numbered in proc(5).
enum class StatField : std::uint8_t {
  state = 3,
  parent = 4,
  group = 5,
  foreground_group = 8,  // -1 if there is no controlling terminal.
  flags = 9,
  user_time = 14,
  system_time = 15,
  user_time_of_children = 16,
  system_time_of_children = 17,
  thread_count = 20,
  exit_code = 52,
};

class Stat {
 public:
  // `process` is "PID" or "PID/task/TID".
  explicit Stat(const std::string& process);

  std::string text(StatField field) const;
  std::int64_t number(StatField field) const;

 private:
  std::string fields_;
};

// Returns 0 if the parent is unknown.
int parent_of(int pid);

// The environment with which a process began its program.
class InitialEnvironment {
 public:
  explicit InitialEnvironment(int pid);

  bool is_known() const { return !entries_.empty(); }
  const std::vector<std::string>& entries() const { return entries_; }  // Each is NAME=VALUE.

  // Like environment_variable(), this takes an empty variable for an unset one.
  std::optional<std::string_view> value_of(const char* name) const;

  // Whether this environment is known, and has the value that the calling process has now.
  bool agrees_on(const char* name) const;
  bool agrees_on(std::initializer_list<const char*> names) const;

 private:
  std::vector<std::string> entries_;
};

// This process's ancestors, nearest first, for as long as they agree with it on these variables.
std::vector<int> ancestors_that_share(std::initializer_list<const char*> variables);

// The next ancestor above those, which has set the variables.
int launcher_that_set(std::initializer_list<const char*> variables);

// As socket_identity() gives them.
std::vector<ino_t> sockets_of(int pid);

struct TcpSocket {
  ino_t identity = 0;
  int peer_port = 0;  // 0 for a listening socket.
};
std::vector<TcpSocket> tcp_sockets_of(int pid);

// Whether this process was forked, and has not called exec since.
bool is_forked_copy();

}  // namespace upmi
