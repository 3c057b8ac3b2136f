// The transport over ZeroMQ, with CURVE: a ROUTER socket for the children and a DEALER to the
// parent.

#include <set>

#include "server/broker/zmq_children.hpp"
#include "server/broker/zmq_parent.hpp"
#include "server/io/pacemaker.hpp"

namespace upmi::broker {
namespace {

class ZmqTransport final : public Transport {
 public:
  explicit ZmqTransport(io::Loop& loop) : loop_(loop), after_beat_(loop, [this] { poll_soon(); }) {}

  Card listen(const TreePosition& position, TransportListener& listener) override {
    const std::vector<int> neighbours = position.neighbours();
    kept_alive_.insert(neighbours.begin(), neighbours.end());
    parent_number_ = position.is_root() ? -1 : position.parent();
    listener_ = &listener;
    const std::vector<net::Address> addresses = choose_addresses(position.options, position.reach);
    Card card{position.host,
              {},
              keys_.public_key,
              network_id(),
              addresses.empty() || addresses.front().is_loopback()};
    if (position.children().empty()) return card;
    std::vector<Listener> sockets = listen_on(addresses, position.options.network.ports);
    for (const Listener& each : sockets) card.endpoints.push_back(each.endpoint);
    children_.emplace(loop_, context_, keys_, position, std::move(sockets), listener);
    return card;
  }

  bool can_reach(const Card& card) const override {
    return !card.endpoints.empty() && (!card.is_local || card.network == network_id());
  }

  bool connect(const Card& parent) override {
    if (!zmq::is_key(parent.public_key)) return false;
    Card card = parent;
    if (card.network != network_id()) card.endpoints = without_own_addresses(card.endpoints);
    const std::lock_guard lock(beat_mutex_);
    parent_.emplace(loop_, context_, keys_, std::move(card), parent_number_, *listener_);
    return true;
  }

  void answer_applicant(std::optional<int> child) override {
    children_.value().answer_applicant(child);
  }

  std::vector<int> send(std::span<const int> peers, std::string_view head,
                        std::string_view bytes) override {
    const zmq::Frame frame(head, bytes);
    std::vector<int> gone;
    for (const int peer : peers) {
      if (peer == parent_number_) {
        if (parent_) parent_->send(frame);
      } else if (!children_.value().send(peer, frame)) {
        gone.push_back(peer);
      }
    }
    return gone;
  }

  void keep_alive(Duration interval, char mark) override {
    pacemaker_.emplace(interval, [this, mark] { beat(mark); });
  }

  void forget(int peer) override {
    const std::lock_guard lock(beat_mutex_);
    kept_alive_.erase(peer);
  }

  void poll_soon() override {
    if (children_) children_->poll_soon();
    if (parent_) parent_->poll_soon();
  }

 private:
  // On the pacemaker's thread.
  void beat(char mark) try {
    const std::lock_guard lock(beat_mutex_);
    const zmq::Frame frame({&mark, 1});
    for (const int peer : kept_alive_) {
      if (peer != parent_number_) children_.value().send(peer, frame);
      if (peer == parent_number_ && parent_) parent_->send_if_connected(frame);
    }
    io::Doorbell::ring(*after_beat_.button());
  } catch (const std::exception&) {
    return;  // The loop's next send meets the same trouble, and can report it.
  }

  io::Loop& loop_;
  TransportListener* listener_ = nullptr;
  int parent_number_ = -1;
  zmq::KeyPair keys_ = zmq::KeyPair::generate();
  zmq::Context context_;
  std::optional<ZmqChildren> children_;
  std::optional<ZmqParent> parent_;

  std::mutex beat_mutex_;
  std::set<int> kept_alive_;
  io::Doorbell after_beat_;
  std::optional<io::Pacemaker> pacemaker_;
};

}  // namespace

std::unique_ptr<Transport> make_zmq_transport(io::Loop& loop) {
  return std::make_unique<ZmqTransport>(loop);
}

}  // namespace upmi::broker
