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

// A reason for Links::drop().
constexpr std::string_view sent_nonsense = "it sent a message that makes no sense";

// Why a peer counts as lost.
struct Loss {
  std::string why;
  bool is_held_up = false;    // It is alive, but its event loop has stopped.
  Duration time_to_notice{};  // How much longer the peer may take to lose this broker in turn.
};

// How long after its last sign of life a peer has certainly been lost.
Duration longest_silence(const TreeOptions& options);

// Gets what the links carry: first the WireUp does, and then the Broker, which passes it to a run.
class LinkUser {
 public:
  virtual ~LinkUser() = default;
  virtual void receive(int peer, std::string_view message) = 0;
  // Called once for a peer, after its last message.
  virtual void lose(int peer, const Loss& loss) = 0;
  // For the user: children have fallen silent, or are heard again.
  virtual void notice(std::string_view /*text*/) {}
};

// The WireUp owns it. It is used only on the loop's thread, and does no I/O of its own.
//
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
  void hand_over_to(LinkUser& user) { user_ = &user; }

  // The message is `head` and then `body`. That saves the caller a copy. `head` must be short.
  void send(int peer, std::string_view head, std::string_view body = {}) {
    send_frames({peer}, head, body);
  }
  void send_to_children(std::string_view head, std::string_view body = {}) {
    send_frames(position_.children(), head, body);
  }
  // Treats a peer as lost.
  void drop(int peer, std::string_view why);

  // For when there is work to lose. A peer may be silent for all of --host-timeout, and may be held
  // up for any time.
  void restore_patience();
  // For when there is none left. A peer is now lost after 10 s plus `extra` of silence. So is a
  // child that is held up for that long, counted from the first of these calls at the earliest.
  void lower_patience(Duration extra);
  // For a child that has nothing to say that matters. It is lost once its loop has been silent for
  // 10 s, until restore_patience().
  void stop_relying_on(int child) { peers_.at(child).is_dispensable = true; }
  // The peers on other machines, if all of them are silent. This host may then be the one cut off.
  std::vector<int> all_distant_peers_if_silent() const;

  Duration heartbeat() const { return heartbeat_; }
  // Returns nullopt if the peer is lost.
  std::optional<Duration> silence_of(int peer) const;

  const std::string& host_of(int peer) const { return peers_.at(peer).card.host; }
  std::string name_of(int peer) const { return describe_broker(peer, host_of(peer)); }
  // If a peer has never been heard from: who did not reach whom, and at which address.
  std::optional<std::string> describe_missing_link() const;
  bool any_child_left() const;

 private:
  struct Peer {
    Card card;
    std::string partial;  // The frames so far of a long message.
    Duration silence{};   // Since its last frame.
    Duration held_up{};   // Since the last frame that its loop has sent.
    bool met = false;
    bool heard = false;
    bool closed = false;  // Its connection is gone, but its last messages may still be unread.
    bool lost = false;
    bool is_dispensable = false;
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
  void send_frames(std::vector<int> numbers, std::string_view head, std::string_view body);
  void lose(int peer, const Loss& loss);
  Duration time_to_notice(const Peer& peer) const;
  void probe_children();
  void tick();
  void check_on(int number);
  void announce_silences();
  bool is_overdue(const Peer& peer) const;
  bool is_parent(int peer) const { return position_.is_parent(peer); }

  Transport& transport_;
  TreePosition position_;
  LinkUser* user_;
  Duration heartbeat_;
  Duration patience_;                              // With silence.
  std::optional<Duration> patience_with_held_up_;  // Empty: no limit.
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
