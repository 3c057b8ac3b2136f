// A transport that behaves as ZeroMQ's CURVE sockets do, over a simulated network.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "server/broker/transport.hpp"
#include "t/sim/boot/timeline.hpp"

namespace upmi::sim {

class Station;

struct Network {
  Timeline& timeline;
  Duration latency;
  std::map<std::string, Station*> listening;  // By endpoint.
  int last_port = 0;
};

// One broker's sockets.
class Station final : public broker::Transport {
 public:
  Station(Network& network, Process& process) : network_(network), process_(process) {}

  broker::Card listen(const broker::TreePosition& position,
                      broker::TransportListener& listener) override;
  bool can_reach(const broker::Card& /*card*/) const override { return true; }
  bool connect(const broker::Card& parent) override;
  void answer_applicant(std::optional<int> child) override;
  std::vector<int> send(std::span<const int> peers, std::string_view head,
                        std::string_view bytes) override;
  void keep_alive(Duration /*interval*/, char mark) override { pacemaker_mark_ = mark; }
  void forget(int peer) override { forgotten_.insert(peer); }
  void poll_soon() override;

  // One beat of the pacemaker, to every peer. Only a process that is held up needs any.
  void beat();
  // The process has exited, or has left this tree.
  void close();
  // Someone who is no broker connects and leaves, as a port scanner would. With `applies`, they
  // get as far as showing a key.
  void meet_stranger(bool applies);

  bool has_address = true;
  bool behind_firewall = false;  // Its own connections get no answer.
  bool silent = false;           // Nothing gets in or out.
  int island = 0;                // Only stations on the same island reach each other.

 private:
  struct Connection {
    Station* child;  // Null for a stranger.
    Station* parent;
    Lane up;
    Lane down;
    int admitted_as = -1;
    bool gone = false;  // The parent's socket has noticed that the child is.
  };

  bool reaches(const Station& other) const {
    return !silent && !other.silent && island == other.island;
  }
  void dial();
  void greet_parent(Connection& connection);
  void carry(Connection& connection, Action arrival);
  void hang_up(Connection& connection);
  void flush();

  Network& network_;
  Process& process_;
  broker::TransportListener* listener_ = nullptr;
  broker::Card card_;
  broker::Card parent_card_;
  int parent_number_ = -1;
  bool polling_ = false;
  char pacemaker_mark_ = 0;
  std::set<int> forgotten_;

  std::deque<Connection> incoming_;
  std::deque<Connection*> applicants_;
  std::map<int, Connection*> routes_;
  Connection* outgoing_ = nullptr;
  bool admitted_ = false;
  std::deque<std::string> unsent_;  // For the parent, until the handshake is over.
};

}  // namespace upmi::sim
