#include "server/io/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace upmi::io {
namespace {

// A size comes from the peer, so memory is taken only as the bytes arrive.
constexpr std::size_t largest_read = std::size_t{1} << 20;

bool receive_exactly(int socket, std::string& bytes, std::size_t wanted, upmi_deadline deadline,
                     Descriptor* attached) {
  for (std::size_t have = 0; have < wanted;) {
    bytes.resize(std::min(wanted, have + largest_read));
    iovec data{bytes.data() + have, bytes.size() - have};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    msghdr message{.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control,
                   .msg_controllen = attached == nullptr ? 0 : sizeof control};
    const ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN && is_ready(socket, POLLIN, deadline)) continue;
    if (size <= 0) return false;
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && attached != nullptr) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
      attached->reset(fd);
    }
    have += size;
  }
  return true;
}

FrameSize size_in(std::string_view header) {
  FrameSize size = 0;
  std::memcpy(&size, header.data(), sizeof size);
  return size;
}

}  // namespace

std::optional<std::string_view> first_frame(std::string_view bytes) {
  if (bytes.size() < sizeof(FrameSize) || bytes.size() - sizeof(FrameSize) < size_in(bytes)) {
    return std::nullopt;
  }
  return bytes.substr(sizeof(FrameSize), size_in(bytes));
}

ssize_t send_some(int socket, std::string_view bytes, int attached) {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof attached)] = {};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (attached >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(sizeof attached), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &attached, sizeof attached);
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool send_frame(int socket, std::string_view bytes, upmi_deadline deadline, int attached) {
  while (!bytes.empty()) {
    const ssize_t sent = send_some(socket, bytes, attached);
    if (sent < 0 && errno == EAGAIN && is_ready(socket, POLLOUT, deadline)) continue;
    if (sent < 0) return false;
    bytes.remove_prefix(sent);
    attached = -1;
  }
  return true;
}

std::optional<std::string> receive_frame(int socket, upmi_deadline deadline, Descriptor* attached) {
  std::string header;
  std::string body;
  if (!receive_exactly(socket, header, sizeof(FrameSize), deadline, attached) ||
      !receive_exactly(socket, body, size_in(header), deadline, attached)) {
    return std::nullopt;
  }
  return body;
}

}  // namespace upmi::io
