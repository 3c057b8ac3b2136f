// Unix sockets, and the descriptors that travel on them.
#pragma once

#include <sys/socket.h>

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "libupmi/base/system.hpp"

namespace upmi {

// The most that one call here sends or receives.
constexpr std::size_t max_attached = 64;

std::pair<Descriptor, Descriptor> socket_pair(int type = SOCK_STREAM);

// One sendmsg() that never waits. The descriptors travel with the first byte.
ssize_t send_some(int socket, std::string_view bytes, std::span<const int> attached);

struct Received {
  ssize_t size = 0;  // Negative if the call failed, and then errno says why.
  std::vector<Descriptor> attached;
  bool lost_attached = false;  // This process had no room for all that were sent.
};

// One recvmsg(). The descriptors arrive close-on-exec.
Received receive_some(int socket, std::span<char> room, int flags);

// Tells one socket from any other that is open, or 0 if `fd` is no socket.
ino_t socket_identity(int fd);

// The process that made the pair of which this is one end, or 0 if it cannot be seen.
int maker_of(int socket);

bool is_pair_from_another_process(int socket);

}  // namespace upmi
