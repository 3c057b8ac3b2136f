// What the workers and the hub tell each other once the workers have connected.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "libupmi/base/text.hpp"
#include "plugins/torchrun/socket.hpp"

namespace upmi::plugins::torchrun {

struct Message {
  enum class Kind : char {
    // From a worker, its puts: each is the text of a key and the text of a value. From the hub, the
    // puts of all workers. The hub also sends an empty barrier when all workers have joined.
    barrier = 'b',
    // From the hub: why no further barrier can complete.
    failure = 'f',
    // From a worker, and then from the hub to all: an exit status, a space, and the reason.
    abort = 'a',
  };

  Kind kind;
  std::string body;
};

// The body of a failure.
inline std::string departure_of(int rank, std::string_view host) {
  return concat("rank ", rank, " on ", printable(host),
                " has left the job: it has finalized, exited or died; see its output");
}

inline std::string encode(Message::Kind kind, std::string_view body) {
  std::string bytes(1, static_cast<char>(kind));
  append_text(bytes, body);
  return bytes;
}

// Returns nullopt unless the socket has received a whole message.
inline std::optional<Message> take_message(Socket& socket) {
  const std::string_view unread = socket.unread();
  std::string_view rest = unread.substr(unread.empty() ? 0 : 1);
  const auto body = take_text(rest);
  if (!body) return std::nullopt;
  Message message{static_cast<Message::Kind>(unread.front()), std::string(*body)};
  socket.consume(unread.size() - rest.size());
  return message;
}

}  // namespace upmi::plugins::torchrun
