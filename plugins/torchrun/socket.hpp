// A buffered stream socket, and the encoding that both torchrun's store and the hub use on it.
#pragma once

#include <poll.h>
#include <sys/types.h>
#include <upmi/plugin.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"

namespace upmi::plugins::torchrun {

// A number is eight bytes in the host's order. A text is its length, and then its bytes.
void append_number(std::string& out, std::uint64_t number);
void append_text(std::string& out, std::string_view text);

// Removes a text from the front of `bytes`. Returns nullopt, and removes nothing, if it is cut off.
std::optional<std::string_view> take_text(std::string_view& bytes);

struct ConnectionLost : Failure {
  explicit ConnectionLost(std::string_view peer)
      : Failure(UPMI_ELAUNCHER, "lost the connection to ", peer) {}
};

// One thread may send while another receives. A forked child does not inherit the descriptor, so
// the other side notices when this process ends.
class Socket {
 public:
  // `peer` names the other side in errors.
  Socket(Descriptor descriptor, std::string peer);
  Socket(Socket&&) = default;
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  int fd() const { return descriptor_.get(); }

  // These throw ConnectionLost, or time out.
  void send(std::string_view bytes, upmi_deadline deadline) const;
  std::string read(std::size_t size, upmi_deadline deadline);
  std::uint64_t read_number(upmi_deadline deadline);

  // Adds what has arrived to unread(), without waiting. Returns false at the end of the stream.
  bool receive();
  std::string_view unread() const { return received_; }
  void consume(std::size_t size) { received_.erase(0, size); }

  // Throws if the connection could not be made.
  void check_connection() const;

  // Ends the stream after what has been sent, and wakes any thread that waits on this socket.
  void shut_down() const;

  // The IP addresses of the two ends, as digits.
  std::string own_address() const;
  std::string peer_address() const;

 private:
  // Other code in this process may have closed the descriptor, and reused its number.
  bool is_intact() const;

  Descriptor descriptor_;
  ino_t identity_;
  std::string peer_;
  std::string received_;
};

// Waits until one of these has an event, or throws at the deadline.
void await_any(std::span<pollfd> watched, upmi_deadline deadline);

constexpr const char* loopback_address = "127.0.0.1";

// Listens at `port`, or at any port if that is 0, on loopback_address or on every address. The
// result is empty if the port is taken.
Descriptor listen_on(int port, bool only_loopback);

// Does not wait for the connection, so the caller can watch other sockets meanwhile. `address` is
// in digits. A failure is thrown here, or later by Socket::check_connection().
Socket begin_connecting(const std::string& address, int port, std::string peer);

int port_of(int socket);

// TCP lets a connection to a free port of this host meet itself, if it happens to start there.
bool is_connected_to_itself(const Socket& socket, int port);

}  // namespace upmi::plugins::torchrun
