#include "libupmi/base/sockets.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace upmi {

std::pair<Descriptor, Descriptor> socket_pair(int type) {
  int ends[2];
  check(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends), "create a pair of sockets");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

ssize_t send_some(int socket, std::string_view bytes, std::span<const int> attached) {
  attached = attached.first(std::min(attached.size(), max_attached));
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(max_attached * sizeof(int))];
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (!attached.empty()) {
    message.msg_control = control;
    message.msg_controllen = CMSG_SPACE(attached.size_bytes());
    std::memset(control, 0, message.msg_controllen);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(attached.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), attached.data(), attached.size_bytes());
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

Received receive_some(int socket, std::span<char> room, int flags) {
  iovec data{room.data(), room.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(max_attached * sizeof(int))];
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  Received received{recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC)};
  if (received.size < 0) return received;
  received.lost_attached = (message.msg_flags & MSG_CTRUNC) != 0;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      received.attached.emplace_back(fd);
    }
  }
  return received;
}

ino_t socket_identity(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

int maker_of(int socket) {
  ucred maker{};
  socklen_t size = sizeof maker;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0 ? maker.pid : 0;
}

bool is_pair_from_another_process(int socket) {
  for (const auto get_name : {getsockname, getpeername}) {
    sockaddr address{};
    socklen_t size = sizeof address;
    if (get_name(socket, &address, &size) < 0 || size != sizeof address.sa_family) return false;
  }
  return maker_of(socket) != getpid();
}

}  // namespace upmi
