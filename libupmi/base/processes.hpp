// What /proc says about a process. What cannot be read counts as empty.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <string>
#include <vector>

namespace upmi {

std::string read_proc_file(int pid, const char* file);

// Returns 0 if the parent is unknown.
int parent_of(int pid);

// The environment with which a process began its program.
class InitialEnvironment {
 public:
  explicit InitialEnvironment(int pid);

  bool is_known() const { return entries_.size() > 1; }

  // Whether the variable had the value that it has in this process now, or is unset in both.
  bool agrees_on(const char* name) const;
  bool agrees_on(std::initializer_list<const char*> names) const;

 private:
  std::string entries_;  // Each has a NUL before it and after it.
};

// This process's ancestors, nearest first, for as long as they agree with it on these variables.
std::vector<int> ancestors_that_share(std::initializer_list<const char*> variables);

// The next ancestor above those, which has set the variables.
int launcher_that_set(std::initializer_list<const char*> variables);

std::vector<int> descriptors_of(int pid);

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
