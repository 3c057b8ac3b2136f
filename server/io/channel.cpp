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
    Received got = receive_some(socket, std::span(bytes).subspan(have), MSG_DONTWAIT);
    if (got.size < 0 && errno == EAGAIN && is_ready(socket, POLLIN, deadline)) continue;
    if (got.size <= 0) return false;
    if (attached != nullptr && !got.attached.empty()) *attached = std::move(got.attached.front());
    have += got.size;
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

bool send_frame(int socket, std::string_view bytes, upmi_deadline deadline, int attached) {
  while (!bytes.empty()) {
    const ssize_t sent = send_some(socket, bytes, {&attached, attached < 0 ? 0U : 1U});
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
