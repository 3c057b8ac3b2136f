// One broker's links to its parent and children: who is admitted, and who is still alive.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/broker/transport.hpp"
#include "server/io/clock.hpp"

namespace upmi::broker {

constexpr std::string_view key_advice =
    "; keys travel through the login or the outer launcher, so check that it passes text on "
    "unchanged";

// Gets what the links carry: first the wire-up does, and then the running job.
class LinkUser {
 public:
  virtual ~LinkUser() = default;
  virtual void receive(int peer, std::string_view message) = 0;
  // Called once for a peer, after its last message.
  virtual void lose(int peer, std::string_view why) = 0;
  // For the user: children have fallen silent, or are heard again.
  virtual void notice(std::string_view /*text*/) {}
};

// Peers are known by their numbers. A message is any string that is not empty, and the messages on
// one link arrive in order. A link that cannot be made throws std::runtime_error, also from the
// loop.
class Links final : TransportListener {
 public:
  // Listens at once. A child that comes before meet() is kept waiting until then.
  Links(io::Clock& clock, Transport& transport, TreePosition position, LinkUser& user);

  const TreePosition& position() const { return position_; }
  const Card& card() const { return card_; }
  // Connects to the parent, or admits a child. Once for each neighbour.
  void meet(int peer, const Card& card);
  bool has_met(int peer) const { return peers_.at(peer).met; }
  // To the running job. Only now is there work to lose, which is worth all of --host-timeout.
  void hand_over_to(LinkUser& user) {
    user_ = &user;
    patience_ = position_.options.host_timeout;
  }

  void send(int peer, std::string_view message);
  void send_to_children(std::string_view message);
  // Treats a peer as lost.
  void drop(int peer, std::string_view why);

  // From now on, a peer is lost once its silence has outlasted the notice by `extra`.
  void lower_patience(Duration extra);
  // The peers on other machines, if all of them are silent. This host may then be the one cut off.
  std::vector<int> all_distant_peers_if_silent() const;

  const std::string& host_of(int peer) const { return peers_.at(peer).card.host; }
  // If a peer has never been heard from: who did not reach whom, and at which address.
  std::optional<std::string> describe_missing_link() const;
  bool any_child_left() const;

 private:
  struct Peer {
    Card card;
    std::string partial;  // The frames so far of a long message.
    Duration silence{};
    bool met = false;
    bool heard = false;
    bool closed = false;  // Its connection is gone, but its last messages may still be unread.
    bool lost = false;
    bool missed = false;  // The user has been told of its silence.
  };

  void applied(std::string_view public_key) override;
  void received(int number, std::string_view frame) override;
  void incoming_closed() override;
  void outgoing_closed() override;
  void refused() override;
  void drained(bool from_parent) override;

  void connect_to_parent();
  void answer_applicants();
  [[noreturn]] void fail_to_join(std::string_view what) const;
  void send_frames(std::vector<int> numbers, std::string_view message);
  void probe_children();
  void tick();
  void announce_silences();
  bool is_overdue(const Peer& peer) const;
  bool is_parent(int peer) const { return peer < position_.self; }

  Transport& transport_;
  TreePosition position_;
  LinkUser* user_;
  Duration heartbeat_;
  Duration patience_;
  Card card_;
  std::map<int, Peer> peers_;
  std::size_t met_ = 0;
  std::deque<std::string> applicants_;  // The keys of those who wait for an answer.
  int failed_handshakes_ = 0;
  Duration next_probe_{};
  std::unique_ptr<io::Alarm> ticker_;
  std::unique_ptr<io::Alarm> prober_;
};

}  // namespace upmi::broker
