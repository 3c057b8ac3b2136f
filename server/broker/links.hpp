// One broker's encrypted links to its parent and children, and whether they are alive.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "server/broker/address.hpp"
#include "server/broker/card.hpp"
#include "server/broker/zmq.hpp"
#include "server/engine/tree_shape.hpp"
#include "server/io/pacemaker.hpp"

namespace upmi::broker {

// A broker's place in the tree.
struct TreePosition {
  engine::TreeShape tree;
  int self = 0;
  std::string host;
  TreeOptions options;
  Reach reach = Reach::this_host;

  bool is_root() const { return self == 0; }
  int parent() const { return tree.parent_of(self); }
  std::vector<int> children() const;
  std::vector<int> neighbours() const;
};

// "broker 2 on node1".
std::string describe_broker(int number, std::string_view host);

// Peers are known by their numbers. Messages are any bytes but none, and arrive in order.
class Links {
 public:
  struct Events {
    std::function<void(int peer, std::string_view message)> received;
    // Once for each peer, after its last message.
    std::function<void(int peer, std::string_view why)> lost;
  };

  // Listens at once. A child that comes before connect() waits for it.
  Links(io::Loop& loop, const TreePosition& position, Events events);

  const Card& card() const { return card_; }
  void connect(const std::map<int, Card>& neighbours);

  void send(int peer, std::string_view message);
  void send_to_children(std::string_view message);
  // Runs `work`, which may block but must not use the links, without falling silent.
  void keep_alive_during(const std::function<void()>& work);
  // Treats a peer as lost.
  void drop(int peer, std::string_view why);

  const Card& card_of(int peer) const { return peers_.at(peer).card; }
  // A peer that has never been heard from.
  std::optional<int> missing_peer() const;
  bool any_child_left() const;

 private:
  struct Peer {
    Card card;
    std::string route;  // A child's name on our ROUTER socket.
    std::string partial;
    Duration silence{};
    bool heard = false;
    bool unreachable = false;
    bool lost = false;
  };

  void judge_applicants();
  void receive_from_child(zmq::Message& message);
  void receive(int peer, std::string_view frame);
  void send_frame(int number, const zmq::Frame& frame);
  void after_sending();
  void drop_unreachable(bool parent);
  void probe_children();
  void tick();
  bool is_parent(int peer) const { return peer < position_.self; }

  const TreePosition& position_;
  Events events_;
  Duration heartbeat_;
  Duration next_probe_{};
  zmq::KeyPair keys_;
  Card card_;
  std::map<int, Peer> peers_;

  zmq::Context context_;
  std::vector<zmq::Message> applicants_;
  zmq::Socket gatekeeper_;
  // A monitor must outlive its socket, or ZeroMQ's thread blocks on it.
  zmq::Socket children_monitor_;
  zmq::Socket parent_monitor_;
  zmq::Socket children_;
  zmq::Socket parent_;
  io::Timer ticker_;
  io::Timer prober_;
  std::optional<io::Pacemaker> pacemaker_;
};

}  // namespace upmi::broker
