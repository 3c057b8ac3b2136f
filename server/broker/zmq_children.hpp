// The side of the ZeroMQ transport that a broker's children connect to.
#pragma once

#include <algorithm>
#include <climits>
#include <deque>
#include <map>
#include <mutex>

#include "server/broker/address.hpp"
#include "server/broker/door.hpp"
#include "server/broker/transport.hpp"
#include "server/broker/zmq.hpp"

namespace upmi::broker {

// Its methods are those of Transport.
class ZmqChildren {
 public:
  ZmqChildren(io::Loop& loop, const zmq::Context& context, const zmq::KeyPair& keys,
              const TreePosition& position, std::vector<Listener> sockets,
              TransportListener& listener)
      : listener_(listener),
        child_count_(position.tree.child_count(position.self)),
        gatekeeper_(loop, context, ZMQ_ROUTER, [this](zmq::Message& request) { apply(request); }),
        monitor_(loop, context, ZMQ_PAIR, [this](zmq::Message&) { note_disconnection(); }),
        router_(
            loop, context, ZMQ_ROUTER, [this](zmq::Message& message) { receive(message); },
            [this] { listener_.drained(false); }) {
    gatekeeper_.bind("inproc://zeromq.zap.01");
    router_.set(ZMQ_ZAP_DOMAIN, "upmi");
    router_.set(ZMQ_CURVE_SERVER, 1);
    router_.set_key(ZMQ_CURVE_SECRETKEY, keys.secret_key);
    router_.set(ZMQ_HANDSHAKE_IVL, handshake_limit_ms(position.options));
    router_.set(ZMQ_ROUTER_MANDATORY, 1);
    router_.limit_frames(2 * largest_frame);
    router_.report_to(monitor_, ZMQ_EVENT_DISCONNECTED);
    door::open(connections_for_strangers +
               connections_for_each_child * static_cast<int>(child_count_));
    for (Listener& each : sockets) {
      door::guard(each.socket.get());
      router_.bind(each.endpoint, std::move(each.socket));
    }
  }

  // A ZAP reply (RFC 27): route, blank, version, request id, status, its text, user, metadata.
  // ZeroMQ attaches the user to every message of that connection.
  void answer_applicant(std::optional<int> child) {
    const zmq::Message& request = applicants_.front();
    gatekeeper_.send({request[0], request[1], zmq::Frame("1.0"), request[3],
                      zmq::Frame(child ? "200" : "400"), zmq::Frame(""),
                      zmq::Frame(child ? concat(*child) : ""), zmq::Frame("")});
    applicants_.pop_front();
    gatekeeper_.look_soon();
  }

  // False if the child's connection is gone. Any thread may call it.
  bool send(int child, const zmq::Frame& frame) {
    const std::lock_guard lock(routes_mutex_);
    const auto route = routes_.find(child);
    return route == routes_.end() || router_.send({zmq::Frame(route->second), frame});
  }

  void poll_soon() { router_.look_soon(); }

 private:
  // Open at one time. A child may try several addresses at once, and port scanners come by.
  static constexpr int connections_for_each_child = 32;
  static constexpr int connections_for_strangers = 128;

  // A child waits in its handshake until its parent has been introduced to it. ZeroMQ's own limit
  // on that is longer than ours, which names both ends. It still gets rid of silent strangers.
  static int handshake_limit_ms(const TreeOptions& options) {
    const auto limit = std::chrono::ceil<std::chrono::milliseconds>(options.connect_timeout +
                                                                    std::chrono::seconds{30});
    return static_cast<int>(std::min<std::int64_t>(limit.count(), INT_MAX));
  }

  void note_disconnection() {
    door::note_connection_closed();
    listener_.incoming_closed();
  }

  // A ZAP request: route, blank, version, request id, domain, address, identity, mechanism, key.
  void apply(zmq::Message& request) {
    if (request.size() != 9 || request[7].bytes() != "CURVE") return;
    const std::string key = zmq::key_text(request[8].bytes());
    applicants_.push_back(std::move(request));
    listener_.applied(key);
  }

  void receive(const zmq::Message& message) {
    const auto child = parse_number<int>(message.back().user());
    if (message.size() != 2 || !child) return;
    {
      const std::lock_guard lock(routes_mutex_);
      // Only a child's first connection counts. Messages may have been lost before a second.
      const auto [route, is_new] = routes_.try_emplace(*child, message.front().bytes());
      if (route->second != message.front().bytes()) return;
      if (is_new && routes_.size() == child_count_) door::shut();
    }
    listener_.received(*child, message.back().bytes());
  }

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
