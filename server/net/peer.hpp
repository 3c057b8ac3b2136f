// Who is at the other end of a TCP connection within this host.
#pragma once

#include <sys/types.h>

#include <optional>

namespace upmi::net {

struct Peer {
  uid_t user = 0;
  ino_t socket = 0;  // As in /proc/PID/fd.
};

// For a connection over IPv4. Nothing, if no process holds its other end any more.
std::optional<Peer> peer_of(int socket);

}  // namespace upmi::net
