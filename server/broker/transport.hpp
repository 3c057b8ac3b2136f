// Encrypted connections between a broker and its neighbours. ZeroMQ provides them in real life, and
// the simulator in tests. A child connects to its parent. Peers are known by their numbers.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "server/broker/position.hpp"

namespace upmi::io {
class Loop;
}

namespace upmi::broker {

constexpr std::size_t largest_frame = std::size_t{1} << 20;

// A transport reports these from the loop, and never from within one of its own methods.
class TransportListener {
 public:
  virtual ~TransportListener() = default;

  // Somebody has connected, and proved to own `public_key`. They wait for answer_applicant().
  virtual void applied(std::string_view public_key) = 0;
  virtual void received(int peer, std::string_view frame) = 0;

  // A connection that came in has closed. It may have been a child's, or a stranger's.
  virtual void incoming_closed() = 0;
  // The connection to the parent has closed. The transport goes on trying to connect.
  virtual void outgoing_closed() = 0;
  // The parent has said that it does not accept our key.
  virtual void refused() = 0;

  // All that has arrived from the parent, or from the children, has been reported.
  virtual void drained(bool from_parent) = 0;
};

class Transport {
 public:
  virtual ~Transport() = default;

  // Makes a key pair and listens. Throws std::runtime_error.
  virtual Card listen(const TreePosition& position, TransportListener& listener) = 0;
  // False if `card` holds an address that is local to some other network.
  virtual bool can_reach(const Card& card) const = 0;
  // Uses whichever of its endpoints works. False if `parent` holds no valid key.
  virtual bool connect(const Card& parent) = 0;

  // Admits the oldest applicant that has no answer yet as that child, or turns it away.
  virtual void answer_applicant(std::optional<int> child) = 0;

  // Sends one frame, which is `head` and then `bytes`, and never blocks. Returns the children whose
  // connection is gone. A child that has never been heard from gets nothing.
  virtual std::vector<int> send(std::span<const int> peers, std::string_view head,
                                std::string_view bytes) = 0;

  // From now on a frame of only `mark` goes to every peer at this interval, even while the loop is
  // held up by a slow file system or a large store.
  virtual void keep_alive(Duration interval, char mark) = 0;
  // That peer gets no more of those.
  virtual void forget(int peer) = 0;

  // Has the transport look for news on the loop's next turn. Sending can use up the wake-up for
  // something that has come in, so this must follow.
  virtual void poll_soon() = 0;
};

std::unique_ptr<Transport> make_zmq_transport(io::Loop& loop);

}  // namespace upmi::broker
