#include "server/broker/links.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi::broker {
namespace {

using namespace std::chrono_literals;

// A message is cut into frames, so that a long transfer still shows signs of life. Each starts
// with a mark; one with nothing else in it is a heartbeat.
constexpr std::size_t frame_size = std::size_t{1} << 20;
constexpr std::size_t largest_message = std::size_t{2} << 30;
constexpr std::string_view more_follows = "+";
constexpr std::string_view last_frame = ".";

std::vector<zmq::Frame> frames_of(std::string_view message) {
  std::vector<zmq::Frame> frames;
  for (; message.size() > frame_size; message.remove_prefix(frame_size)) {
    frames.emplace_back(more_follows, message.substr(0, frame_size));
  }
  frames.emplace_back(last_frame, message);
  return frames;
}

}  // namespace

std::vector<int> TreePosition::children() const {
  std::vector<int> numbers;
  for (int child = tree.first_child(self); child < tree.first_child(self + 1); ++child) {
    numbers.push_back(child);
  }
  return numbers;
}

std::vector<int> TreePosition::neighbours() const {
  std::vector<int> numbers = children();
  if (!is_root()) numbers.push_back(parent());
  return numbers;
}

std::string describe_broker(int number, std::string_view host) {
  return concat("broker ", number, " on ", printable(host));
}

Links::Links(io::Loop& loop, const TreePosition& position, Events events)
    : position_(position),
      events_(std::move(events)),
      heartbeat_(std::clamp<Duration>(position.options.host_timeout / 10, 10ms, 1s)),
      keys_(zmq::KeyPair::generate()),
      gatekeeper_(loop, context_, ZMQ_ROUTER,
                  [this](zmq::Message& request) {
                    applicants_.push_back(std::move(request));
                    if (pacemaker_) judge_applicants();
                  }),
      children_monitor_(loop, context_, ZMQ_PAIR,
                        [this](zmq::Message&) {
                          if (peers_.empty()) return;
                          next_probe_ = 1ms;
                          probe_children();
                        }),
      parent_monitor_(loop, context_, ZMQ_PAIR,
                      [this](zmq::Message&) {
                        peers_.at(position_.parent()).unreachable = true;
                        parent_.look_soon();
                      }),
      children_(
          loop, context_, ZMQ_ROUTER,
          [this](zmq::Message& message) { receive_from_child(message); },
          [this] { drop_unreachable(false); }),
      parent_(
          loop, context_, ZMQ_DEALER,
          [this](zmq::Message& message) { receive(position_.parent(), message.front().bytes()); },
          [this] { drop_unreachable(true); }),
      ticker_(loop, [this] { tick(); }),
      prober_(loop, [this] { probe_children(); }) {
  const Address address = choose_address(position.options, position.reach);
  gatekeeper_.bind("inproc://zeromq.zap.01");
  children_.set(ZMQ_ZAP_DOMAIN, "upmi");
  children_.set(ZMQ_CURVE_SERVER, 1);
  children_.set(ZMQ_CURVE_SECRETKEY, {keys_.secret_key.c_str(), keys_.secret_key.size() + 1});
  children_.set(ZMQ_ROUTER_MANDATORY, 1);
  children_.set(ZMQ_BACKLOG, std::max(128, position.tree.child_count(position.self)));
  children_.limit_frames(2 * frame_size);
  children_.report_disconnections_to(children_monitor_);
  card_ = {position.host, children_.bind(address.endpoint), keys_.public_key,
           address.is_local ? network_id() : ""};
}

void Links::connect(const std::map<int, Card>& neighbours) {
  for (const int number : position_.neighbours()) peers_[number].card = neighbours.at(number);
  ticker_.start(heartbeat_);
  pacemaker_.emplace(heartbeat_, [this] {
    for (const auto& [number, peer] : peers_) send_frame(number, zmq::Frame(last_frame));
  });
  judge_applicants();
  if (position_.is_root()) return;

  const Card& parent = card_of(position_.parent());
  if (!parent.network.empty() && parent.network != network_id()) {
    throw std::runtime_error(concat(describe_broker(position_.self, position_.host),
                                    " cannot reach ",
                                    describe_broker(position_.parent(), parent.host),
                                    ", which has only a loopback or local address; choose another "
                                    "with --interface"));
  }
  const auto set_key = [&](int option, const std::string& key) {
    parent_.set(option, {key.c_str(), key.size() + 1});
  };
  set_key(ZMQ_CURVE_SERVERKEY, parent.public_key);
  set_key(ZMQ_CURVE_PUBLICKEY, keys_.public_key);
  set_key(ZMQ_CURVE_SECRETKEY, keys_.secret_key);
  parent_.report_disconnections_to(parent_monitor_);
  parent_.connect(parent.endpoint);
  send(position_.parent(), "");
}

// ZAP (RFC 27): route, blank, version, request id, domain, address, identity, mechanism, key.
void Links::judge_applicants() {
  for (const zmq::Message& request : applicants_) {
    const bool curve = request.size() == 9 && request[7].bytes() == "CURVE";
    const std::string key = curve ? zmq::key_text(request[8].bytes()) : "";
    std::string user;
    for (const auto& [number, peer] : peers_) {
      if (curve && !is_parent(number) && peer.card.public_key == key) user = concat(number);
    }
    gatekeeper_.send({request.at(0), request.at(1), zmq::Frame("1.0"), request.at(3),
                      zmq::Frame(user.empty() ? "400" : "200"), zmq::Frame(""), zmq::Frame(user),
                      zmq::Frame("")});
  }
  applicants_.clear();
  gatekeeper_.look_soon();
}

void Links::receive_from_child(zmq::Message& message) {
  const auto number = parse_number<int>(message.back().user());
  if (message.size() != 2 || !number || !peers_.contains(*number)) return;
  Peer& child = peers_.at(*number);
  if (child.route.empty()) {
    child.route = message.front().bytes();
    send(*number, "");
  }
  // A second connection may have lost messages in between.
  if (child.route == message.front().bytes()) receive(*number, message.back().bytes());
}

void Links::receive(int number, std::string_view frame) {
  Peer& peer = peers_.at(number);
  if (peer.lost || frame.empty()) return;
  peer.heard = true;
  peer.silence = {};
  const bool last = frame.starts_with(last_frame);
  frame.remove_prefix(1);
  if (frame.empty()) return;
  if (last && peer.partial.empty()) return events_.received(number, frame);
  if (peer.partial.size() > largest_message) return drop(number, "it sent an oversized message");
  peer.partial += frame;
  if (last) events_.received(number, std::exchange(peer.partial, {}));
}

void Links::send(int peer, std::string_view message) {
  for (const zmq::Frame& frame : frames_of(message)) send_frame(peer, frame);
  after_sending();
}

void Links::send_to_children(std::string_view message) {
  const std::vector<int> children = position_.children();
  if (children.empty()) return;
  for (const zmq::Frame& frame : frames_of(message)) {
    for (const int child : children) send_frame(child, frame);
  }
  after_sending();
}

void Links::keep_alive_during(const std::function<void()>& work) {
  pacemaker_.value().cover(work);
  after_sending();
}

void Links::after_sending() {
  children_.look_soon();
  parent_.look_soon();
}

void Links::send_frame(int number, const zmq::Frame& frame) {
  Peer& peer = peers_.at(number);
  if (peer.lost) return;
  if (is_parent(number)) {
    parent_.send({frame});
  } else if (!peer.route.empty() && !children_.send({zmq::Frame(peer.route), frame})) {
    peer.unreachable = true;
  }
}

// Called when a socket is empty, so that a peer's last words come before its loss.
void Links::drop_unreachable(bool parent) {
  for (auto& [number, peer] : peers_) {
    if (is_parent(number) != parent) continue;
    // Before the first contact, ZeroMQ goes on trying.
    if (std::exchange(peer.unreachable, false) && peer.heard) drop(number, "its connection closed");
  }
}

void Links::drop(int peer, std::string_view why) {
  if (!std::exchange(peers_.at(peer).lost, true)) events_.lost(peer, why);
}

// A monitor does not say whose connection closed. Sending does, once the socket has caught up.
void Links::probe_children() {
  send_to_children("");
  if (next_probe_ < heartbeat_) prober_.start(std::exchange(next_probe_, 2 * next_probe_));
}

// Silence is counted in our own ticks, so time in which we did not run counts against nobody.
void Links::tick() {
  ticker_.start(heartbeat_);
  for (auto& [number, peer] : peers_) {
    if (!peer.heard) continue;
    send(number, "");
    if (std::exchange(peer.silence, peer.silence + heartbeat_) >= position_.options.host_timeout) {
      drop(number, concat("silent for ", format_duration(position_.options.host_timeout),
                          " (--host-timeout)"));
    }
  }
}

std::optional<int> Links::missing_peer() const {
  for (const auto& [number, peer] : peers_) {
    if (!peer.heard) return number;
  }
  return std::nullopt;
}

bool Links::any_child_left() const {
  return std::any_of(peers_.begin(), peers_.end(),
                     [&](const auto& each) { return !is_parent(each.first) && !each.second.lost; });
}

}  // namespace upmi::broker
