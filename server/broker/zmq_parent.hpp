// The side of the ZeroMQ transport that connects to a broker's parent.
//
// The parent may offer several addresses, and only trying shows which of them lead to it. They are
// tried in order, a moment apart, and the first to finish its handshake is kept.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>

#include "server/broker/transport.hpp"
#include "server/broker/zmq.hpp"

namespace upmi::broker {

class ZmqParent {
 public:
  ZmqParent(io::Loop& loop, const zmq::Context& context, zmq::KeyPair keys, Card parent, int number,
            TransportListener& listener)
      : loop_(loop),
        context_(context),
        keys_(std::move(keys)),
        parent_(std::move(parent)),
        number_(number),
        listener_(listener),
        next_attempt_(loop, [this] { try_next(); }) {
    try_next();
  }

  // Keeps the frame until there is a connection.
  void send(const zmq::Frame& frame) {
    if (connection_ == nullptr) unsent_.push_back(frame);
    send_if_connected(frame);
  }

  // Drops the frame if there is none. Any thread may call it.
  void send_if_connected(const zmq::Frame& frame) {
    if (zmq::Socket* dealer = connection_) dealer->send({frame});
  }

  void poll_soon() { attempts_.front()->dealer.look_soon(); }

 private:
  static constexpr std::chrono::milliseconds between_attempts{50};
  // For the last to connect, even if its first packet is lost.
  static constexpr std::chrono::milliseconds after_attempts{1500};

  struct Attempt {
    Attempt(ZmqParent& owner, const std::string& endpoint)
        : monitor(owner.loop_, owner.context_, ZMQ_PAIR,
                  [this, &owner](zmq::Message& event) { owner.hear(*this, zmq::event_of(event)); }),
          dealer(
              owner.loop_, owner.context_, ZMQ_DEALER,
              [&owner](zmq::Message& message) {
                owner.listener_.received(owner.number_, message.front().bytes());
              },
              [&owner] { owner.listener_.drained(true); }) {
      dealer.set_key(ZMQ_CURVE_SERVERKEY, owner.parent_.public_key);
      dealer.set_key(ZMQ_CURVE_PUBLICKEY, owner.keys_.public_key);
      dealer.set_key(ZMQ_CURVE_SECRETKEY, owner.keys_.secret_key);
      dealer.set(ZMQ_HANDSHAKE_IVL, 0);
      dealer.report_to(monitor, ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                                    ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_DISCONNECTED);
      dealer.connect(endpoint);
    }

    ~Attempt() { dealer.stop_reporting(); }

    zmq::Socket monitor;
    zmq::Socket dealer;
    bool in_handshake = false;
  };

  void try_next() {
    all_had_time_ = attempts_.size() == parent_.endpoints.size();
    if (all_had_time_) return;
    attempts_.push_back(std::make_unique<Attempt>(*this, parent_.endpoints[attempts_.size()]));
    next_attempt_.start(attempts_.size() < parent_.endpoints.size() ? between_attempts
                                                                    : after_attempts);
  }

  void hear(Attempt& attempt, int event) {
    attempt.in_handshake = event == ZMQ_EVENT_CONNECTED;
    if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED && connection_ == nullptr) keep(attempt);
    // Only the real parent can read our key, so its refusal holds for every address.
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) listener_.refused();
    if (event != ZMQ_EVENT_DISCONNECTED) return;
    if (connection_ != nullptr || parent_.endpoints.size() == 1) return listener_.outgoing_closed();
    // A stranger may have hung up, while the parent is at another address and keeps us waiting.
    const auto is_waiting = [](const auto& each) { return each->in_handshake; };
    if (all_had_time_ && std::ranges::none_of(attempts_, is_waiting)) listener_.outgoing_closed();
  }

  void keep(Attempt& winner) {
    next_attempt_.stop();
    std::erase_if(attempts_, [&](const auto& each) { return each.get() != &winner; });
    for (; !unsent_.empty(); unsent_.pop_front()) winner.dealer.send({unsent_.front()});
    connection_ = &winner.dealer;
    poll_soon();
  }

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
