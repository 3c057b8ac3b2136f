#include "server/broker/zmq_transport.hpp"

#include <algorithm>
#include <climits>
#include <deque>
#include <map>

#include "server/broker/address.hpp"
#include "server/broker/zmq.hpp"

namespace upmi::broker {
namespace {

// A child waits in its handshake until its parent has been introduced to it. ZeroMQ's own limit on
// that must come later than ours, which names both ends. It still gets rid of silent strangers.
int handshake_limit_ms(const TreeOptions& options) {
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(options.connect_timeout +
                                                                  std::chrono::seconds{30});
  return static_cast<int>(std::min<std::int64_t>(limit.count(), INT_MAX));
}

class ZmqTransport final : public Transport {
 public:
  explicit ZmqTransport(io::Loop& loop)
      : gatekeeper_(loop, context_, ZMQ_ROUTER, [this](zmq::Message& request) { apply(request); }),
        children_monitor_(loop, context_, ZMQ_PAIR,
                          [this](zmq::Message&) { listener_->incoming_closed(); }),
        parent_monitor_(loop, context_, ZMQ_PAIR,
                        [this](zmq::Message& event) { parent_event(zmq::event_of(event)); }),
        children_(
            loop, context_, ZMQ_ROUTER, [this](zmq::Message& message) { from_child(message); },
            [this] { drained(false); }),
        parent_(
            loop, context_, ZMQ_DEALER,
            [this](zmq::Message& message) {
              listener_->received(parent_number_, message.front().bytes());
            },
            [this] { drained(true); }) {}

  Card listen(const TreePosition& position, TransportListener& listener) override {
    parent_number_ = position.is_root() ? -1 : position.parent();
    const Address address = choose_address(position.options, position.reach);
    gatekeeper_.bind("inproc://zeromq.zap.01");
    children_.set(ZMQ_ZAP_DOMAIN, "upmi");
    children_.set(ZMQ_CURVE_SERVER, 1);
    children_.set_key(ZMQ_CURVE_SECRETKEY, keys_.secret_key);
    children_.set(ZMQ_HANDSHAKE_IVL, handshake_limit_ms(position.options));
    children_.set(ZMQ_ROUTER_MANDATORY, 1);
    children_.set(ZMQ_BACKLOG, std::max(128, position.tree.child_count(position.self)));
    children_.limit_frames(2 * largest_frame);
    children_.report_to(children_monitor_, ZMQ_EVENT_DISCONNECTED);
    Card card{position.host, children_.bind(address.endpoint), keys_.public_key,
              address.is_local ? network_id() : ""};
    // Last, since a listener whose constructor has thrown is gone.
    listener_ = &listener;
    return card;
  }

  bool can_reach(const Card& card) const override {
    return card.network.empty() || card.network == network_id();
  }

  bool connect(const Card& parent) override {
    if (!zmq::is_key(parent.public_key)) return false;
    parent_.set_key(ZMQ_CURVE_SERVERKEY, parent.public_key);
    parent_.set_key(ZMQ_CURVE_PUBLICKEY, keys_.public_key);
    parent_.set_key(ZMQ_CURVE_SECRETKEY, keys_.secret_key);
    parent_.set(ZMQ_HANDSHAKE_IVL, 0);
    parent_.report_to(parent_monitor_, ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH);
    parent_.connect(parent.endpoint);
    return true;
  }

  // A ZAP reply (RFC 27): route, blank, version, request id, status, its text, user, metadata.
  // ZeroMQ attaches the user to every message of that connection.
  void answer_applicant(std::optional<int> child) override {
    const zmq::Message& request = applicants_.front();
    gatekeeper_.send({request[0], request[1], zmq::Frame("1.0"), request[3],
                      zmq::Frame(child ? "200" : "400"), zmq::Frame(""),
                      zmq::Frame(child ? concat(*child) : ""), zmq::Frame("")});
    applicants_.pop_front();
    gatekeeper_.look_soon();
  }

  std::vector<int> send(std::span<const int> peers, char mark, std::string_view bytes) override {
    const zmq::Frame frame({&mark, 1}, bytes);
    std::vector<int> gone;
    for (const int peer : peers) {
      if (peer == parent_number_) {
        parent_.send({frame});
      } else if (const auto route = routes_.find(peer); route != routes_.end()) {
        if (!children_.send({zmq::Frame(route->second), frame})) gone.push_back(peer);
      }
    }
    return gone;
  }

  void poll_soon() override {
    children_.look_soon();
    parent_.look_soon();
  }

 private:
  // A ZAP request: route, blank, version, request id, domain, address, identity, mechanism, key.
  void apply(zmq::Message& request) {
    if (request.size() != 9 || request[7].bytes() != "CURVE") return;
    const std::string key = zmq::key_text(request[8].bytes());
    applicants_.push_back(std::move(request));
    listener_->applied(key);
  }

  void from_child(const zmq::Message& message) {
    const auto child = parse_number<int>(message.back().user());
    if (message.size() != 2 || !child) return;
    // Only a child's first connection counts. Messages may have been lost before a second.
    const std::string& route = routes_.try_emplace(*child, message.front().bytes()).first->second;
    if (route == message.front().bytes()) listener_->received(*child, message.back().bytes());
  }

  void parent_event(int event) {
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) return listener_->refused();
    listener_->outgoing_closed();
  }

  void drained(bool from_parent) {
    if (listener_ != nullptr) listener_->drained(from_parent);
  }

  TransportListener* listener_ = nullptr;
  int parent_number_ = -1;
  zmq::KeyPair keys_ = zmq::KeyPair::generate();
  std::map<int, std::string> routes_;  // Each child's name on the ROUTER socket.
  std::deque<zmq::Message> applicants_;

  zmq::Context context_;
  zmq::Socket gatekeeper_;
  // A monitor must outlive its socket, or ZeroMQ's thread blocks on it.
  zmq::Socket children_monitor_;
  zmq::Socket parent_monitor_;
  zmq::Socket children_;
  zmq::Socket parent_;
};

}  // namespace

std::unique_ptr<Transport> make_zmq_transport(io::Loop& loop) {
  return std::make_unique<ZmqTransport>(loop);
}

}  // namespace upmi::broker
