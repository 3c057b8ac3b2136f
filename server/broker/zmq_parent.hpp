// The side of the ZeroMQ transport that connects to a broker's parent.
//
// The parent may offer several addresses, and only trying shows which of them lead to it. They are
// tried in order, a moment apart, and the first to finish its handshake is kept.
#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "server/broker/transport.hpp"
#include "server/broker/zmq.hpp"

namespace upmi::broker {

class ZmqParent {
 public:
  ZmqParent(io::Loop& loop, const zmq::Context& context, zmq::KeyPair keys, Card parent, int number,
            TransportListener& listener);

  // Keeps the frame until there is a connection.
  void send(const zmq::Frame& frame);
  // Drops the frame if there is none. Any thread may call it.
  void send_if_connected(const zmq::Frame& frame);
  void poll_soon();

 private:
  struct Attempt {
    Attempt(ZmqParent& owner, const std::string& endpoint);
    ~Attempt() { dealer.stop_reporting(); }

    zmq::Socket monitor;
    zmq::Socket dealer;
    bool in_handshake = false;
  };

  void try_next();
  void hear(Attempt& attempt, int event);
  void keep(Attempt& winner);

  io::Loop& loop_;
  const zmq::Context& context_;
  zmq::KeyPair keys_;
  Card parent_;
  int number_;
  TransportListener& listener_;
  std::vector<std::unique_ptr<Attempt>> attempts_;
  std::atomic<zmq::Socket*> connection_ = nullptr;
  std::deque<zmq::Frame> unsent_;
  bool all_had_time_ = false;
  io::Timer next_attempt_;
};

}  // namespace upmi::broker
