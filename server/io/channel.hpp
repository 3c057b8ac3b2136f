// Messages between upmi's processes on one host. On the socket, each follows its size.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "libupmi/base/sockets.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/base/waiting.hpp"
#include "server/job/codec.hpp"

namespace upmi::io {

using FrameSize = std::uint32_t;

template <class Message>
std::string frame(const Message& message) {
  const std::string body = encode(message);
  const auto size = static_cast<FrameSize>(body.size());
  return concat(std::string_view(reinterpret_cast<const char*>(&size), sizeof size), body);
}

// The body of the frame that `bytes` begin with, if all of it is there.
std::optional<std::string_view> first_frame(std::string_view bytes);

// These two block, so they are for other threads and processes than the loop's. They fail at the
// deadline, and when the peer has gone.
bool send_frame(int socket, std::string_view bytes, upmi_deadline deadline, int attached = -1);
std::optional<std::string> receive_frame(int socket, upmi_deadline deadline,
                                         Descriptor* attached = nullptr);

}  // namespace upmi::io
