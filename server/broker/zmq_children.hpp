// The side of the ZeroMQ transport that a broker's children connect to.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "server/broker/address.hpp"
#include "server/broker/transport.hpp"
#include "server/broker/zmq.hpp"

namespace upmi::broker {

// Its methods are those of Transport.
class ZmqChildren {
 public:
  ZmqChildren(io::Loop& loop, const zmq::Context& context, const zmq::KeyPair& keys,
              const TreePosition& position, std::vector<Listener> sockets,
              TransportListener& listener);

  void answer_applicant(std::optional<int> child);
  // False if the child's connection is gone. Any thread may call it.
  bool send(int child, const zmq::Frame& frame);
  void poll_soon() { router_.look_soon(); }

 private:
  void note_disconnection();
  void apply(zmq::Message& request);
  void receive(const zmq::Message& message);

  TransportListener& listener_;
  std::size_t child_count_;
  std::deque<zmq::Message> applicants_;
  std::mutex routes_mutex_;
  std::map<int, std::string> routes_;  // Each child's name on the router.

  zmq::Socket gatekeeper_;
  // A monitor must outlive its socket, or ZeroMQ's thread blocks on it.
  zmq::Socket monitor_;
  zmq::Socket router_;
};

}  // namespace upmi::broker
