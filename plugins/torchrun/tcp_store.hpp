// A client of PyTorch's TCPStore, with the few requests that the rendezvous needs.
#pragma once

#include <upmi/plugin.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "plugins/torchrun/socket.hpp"

namespace upmi::plugins::torchrun {

// PyTorch 2.2 added a request, VALIDATE, which a client must send first. It took the number 0, and
// moved the others up by one.
enum class Dialect : std::uint8_t { with_validate, without_validate };

// The first bytes to send. A store of that dialect answers with `probe_reply_size` bytes.
// A store without VALIDATE hangs up on the other probe, but one with VALIDATE may ignore the other
// probe for ever. So try with_validate first.
std::string probe_for(Dialect dialect);
constexpr std::size_t probe_reply_size = 32;

class TcpStore {
 public:
  // The store has answered the probe of this dialect on `socket`.
  TcpStore(Socket socket, Dialect dialect) : socket_(std::move(socket)), dialect_(dialect) {}

  const Socket& socket() const { return socket_; }

  // A counter that has never been increased is 0.
  std::uint64_t read_counter(std::string_view counter, upmi_deadline deadline);

  void set(std::string_view key, std::string_view value, upmi_deadline deadline);

  // In one write, so that a process that is killed meanwhile has done both or neither.
  void set_and_count(std::string_view key, std::string_view value, std::string_view counter,
                     upmi_deadline deadline);

  // After ask_for(), the socket turns readable when the key has been set. The next call has to be
  // await_value() for the same key.
  void ask_for(std::string_view key, upmi_deadline deadline);
  std::string await_value(std::string_view key, upmi_deadline deadline);

 private:
  std::string set_request(std::string_view key, std::string_view value) const;
  std::string add_request(std::string_view counter, std::uint64_t amount) const;

  Socket socket_;
  Dialect dialect_;
};

}  // namespace upmi::plugins::torchrun
