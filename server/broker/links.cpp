// The transport calls in with what has happened on the wire (see TransportListener). This file
// decides what that means for a peer, and passes whole messages on to the LinkUser.
#include "server/broker/links.hpp"

#include <algorithm>
#include <utility>

namespace upmi::broker {
namespace {

using namespace std::chrono_literals;

// A message is cut into frames, so that a long transfer still shows signs of life. Each frame
// starts with a mark. One that holds nothing else is a heartbeat.
constexpr char more_follows = '+';
constexpr char last_frame = '.';
// The heartbeat of the transport's own thread. It shows that the peer's process is alive, and says
// nothing about its loop.
constexpr char pacemaker_beat = '~';
constexpr std::size_t largest_message = std::size_t{2} << 30;

constexpr Duration silence_notice_after = 10s;
constexpr Duration short_patience = 10s;

// A parent that cannot decrypt our handshake just hangs up. So may a network, but not every time.
constexpr int most_failed_handshakes = 3;

std::string endpoints_of(const Card& card) {
  std::string text;
  for (const std::string& each : card.endpoints) append(text, text.empty() ? "" : " or ", each);
  return printable(text);
}

Duration heartbeat_for(const TreeOptions& options) {
  return std::clamp<Duration>(options.host_timeout / 10, 10ms, 1s);
}

}  // namespace

// Silence is counted in whole ticks, each of which comes a little late.
Duration longest_silence(const TreeOptions& options) {
  return options.host_timeout + options.host_timeout / 100 + 3 * heartbeat_for(options);
}

Links::Links(io::Clock& clock, Transport& transport, TreePosition position, LinkUser& user)
    : transport_(transport),
      position_(std::move(position)),
      user_(&user),
      heartbeat_(heartbeat_for(position_.options)),
      patience_(std::min(position_.options.host_timeout,
                         std::max(position_.options.connect_timeout, silence_notice_after))),
      card_(transport.listen(position_, *this)),
      ticker_(clock.make_alarm([this] { tick(); })),
      prober_(clock.make_alarm([this] { probe_children(); })) {
  for (const int number : position_.neighbours()) peers_.try_emplace(number);
}

void Links::meet(int peer, const Card& card) {
  peers_.at(peer).card = card;
  peers_.at(peer).met = true;
  if (++met_ == 1) {
    ticker_->start(heartbeat_);
    transport_.keep_alive(heartbeat_, pacemaker_beat);
  }
  answer_applicants();
  if (is_parent(peer)) connect_to_parent();
}

void Links::connect_to_parent() {
  const Card& parent = peers_.at(position_.parent()).card;
  if (!transport_.can_reach(parent)) {
    throw std::runtime_error(concat(position_.name(), " cannot reach ", name_of(position_.parent()),
                                    ", which has only a loopback or local address; choose another "
                                    "with --interface"));
  }
  if (!transport_.connect(parent)) fail_to_join(concat("was given a wrong key for it", key_advice));
  // The parent can send nothing until it has heard from us.
  send(position_.parent(), "");
}

void Links::applied(std::string_view public_key) {
  applicants_.emplace_back(public_key);
  answer_applicants();
}

void Links::answer_applicants() {
  for (; !applicants_.empty(); applicants_.pop_front()) {
    std::optional<int> child;
    for (const auto& [number, peer] : peers_) {
      if (!is_parent(number) && peer.card.public_key == applicants_.front()) child = number;
    }
    // Every broker is introduced over its own login, so a child may well be ahead of us. We do not
    // know its key yet, and a refusal would be final.
    if (!child && met_ < peers_.size()) return;
    transport_.answer_applicant(child);
  }
}

// Only the child can tell that a key is wrong. To the parent it looks like any stranger.
void Links::refused() { fail_to_join(concat("was refused for a wrong key", key_advice)); }

void Links::outgoing_closed() {
  peers_.at(position_.parent()).closed = true;
  transport_.poll_soon();
}

void Links::fail_to_join(std::string_view what) const {
  const Card& parent = peers_.at(position_.parent()).card;
  throw std::runtime_error(concat(position_.name(), " cannot join ", name_of(position_.parent()),
                                  " at ", endpoints_of(parent), ": it ", what));
}

void Links::received(int number, std::string_view frame) {
  Peer& peer = peers_.at(number);
  if (peer.lost || frame.empty()) return;
  const bool first_contact = !peer.heard;
  peer.heard = true;
  peer.silence = {};
  if (!frame.starts_with(pacemaker_beat)) peer.held_up = {};
  if (first_contact && !is_parent(number)) send(number, "");

  const bool last = frame.starts_with(last_frame);
  frame.remove_prefix(1);
  if (frame.empty()) return;
  if (last && peer.partial.empty()) return user_->receive(number, frame);
  if (peer.partial.size() > largest_message) return drop(number, "it sent an oversized message");
  peer.partial += frame;
  if (!last) return;
  const std::string message = std::exchange(peer.partial, {});
  user_->receive(number, message);
}

void Links::send_frames(std::vector<int> numbers, std::string_view head, std::string_view body) {
  std::erase_if(numbers, [&](int number) { return peers_.at(number).lost; });
  if (numbers.empty()) return transport_.poll_soon();
  do {
    const std::string_view piece = body.substr(0, largest_frame);
    body.remove_prefix(piece.size());
    const std::string start =
        concat(body.empty() ? last_frame : more_follows, std::exchange(head, {}));
    for (const int gone : transport_.send(numbers, start, piece)) peers_.at(gone).closed = true;
  } while (!body.empty());
  transport_.poll_soon();
}

// A closed connection counts only now, so that a peer's last messages come before its loss.
void Links::drained(bool from_parent) {
  for (auto& [number, peer] : peers_) {
    if (is_parent(number) != from_parent || !peer.closed) continue;
    peer.closed = false;
    if (peer.heard) {
      // If the peer was silent, our own kernel may have closed the connection, unknown to the peer.
      const Duration time = is_overdue(peer) ? time_to_notice(peer) : heartbeat_;
      lose(number, {.why = "its connection closed", .time_to_notice = time});
      continue;
    }
    // This is the parent, before the first contact. The transport is trying again.
    ++failed_handshakes_;
    if (failed_handshakes_ == most_failed_handshakes) {
      fail_to_join(
          concat("was cut off in every handshake, so it has a wrong key, or something else "
                 "answers there (try --interface)",
                 key_advice));
    }
  }
}

void Links::drop(int peer, std::string_view why) {
  lose(peer, {.why = std::string(why), .time_to_notice = time_to_notice(peers_.at(peer))});
}

// The peer's loop stopped hearing us at about the time when we stopped hearing that loop.
Duration Links::time_to_notice(const Peer& peer) const {
  return std::max(longest_silence(position_.options) - std::max(peer.held_up, peer.silence),
                  heartbeat_);
}

std::optional<Duration> Links::silence_of(int peer) const {
  const Peer& known = peers_.at(peer);
  return known.lost ? std::nullopt : std::optional(known.silence);
}

void Links::lose(int peer, const Loss& loss) {
  if (peers_.at(peer).lost) return;
  peers_.at(peer).lost = true;
  transport_.forget(peer);
  user_->lose(peer, loss);
}

// The transport does not say whose connection closed. Sending to each child does, but only once the
// transport has caught up. So it is tried a few times, until the next heartbeat would find out.
void Links::incoming_closed() {
  next_probe_ = 1ms;
  probe_children();
}

void Links::probe_children() {
  send_to_children("");
  if (next_probe_ >= heartbeat_) return;
  prober_->start(next_probe_);
  next_probe_ *= 2;
}

// Silence is counted in our own ticks, so time in which we did not run counts against nobody.
void Links::tick() {
  ticker_->start(heartbeat_);
  for (const auto& [number, peer] : peers_) {
    if (peer.heard) check_on(number);
  }
  announce_silences();
  for (auto& [number, peer] : peers_) {
    if (!peer.heard || peer.lost) continue;
    peer.silence += heartbeat_;
    peer.held_up += heartbeat_;
  }
}

void Links::check_on(int number) {
  send(number, "");
  const Peer& peer = peers_.at(number);
  if (peer.silence >= patience_) {
    const bool is_the_option = patience_ == position_.options.host_timeout;
    return drop(number, concat("silent for ", format_duration(patience_),
                               is_the_option ? " (--host-timeout)" : ""));
  }
  if (peer.is_dispensable && peer.held_up >= short_patience) {
    return drop(number, concat("no answer for ", format_duration(short_patience)));
  }
  // A child whose pacemaker has stopped too is not held up, and is soon lost for its silence.
  const std::optional<Duration> limit = patience_with_held_up_;
  if (limit && peer.held_up >= *limit && !is_parent(number) && !is_overdue(peer)) {
    lose(number, {concat("it is alive, but has not answered for ", format_duration(*limit)), true,
                  time_to_notice(peer)});
  }
}

void Links::restore_patience() {
  patience_ = position_.options.host_timeout;
  patience_with_held_up_.reset();
  for (auto& [number, peer] : peers_) peer.is_dispensable = false;
}

void Links::lower_patience(Duration extra) {
  if (!patience_with_held_up_) {
    for (auto& [number, peer] : peers_) peer.held_up = {};
  }
  const Duration limit = short_patience + extra;
  patience_with_held_up_ = std::min(patience_with_held_up_.value_or(limit), limit);
  patience_ = std::min(patience_, limit);
}

// Peers that were cut off together were last heard a heartbeat or so apart.
bool Links::is_overdue(const Peer& peer) const {
  return peer.silence >= std::min(patience_, silence_notice_after) / 2;
}

std::vector<int> Links::all_distant_peers_if_silent() const {
  std::vector<int> distant;
  for (const auto& [number, peer] : peers_) {
    if (peer.card.network == card_.network) continue;
    if (!is_overdue(peer)) return {};
    distant.push_back(number);
  }
  return distant;
}

void Links::announce_silences() {
  const bool is_due = std::ranges::any_of(peers_, [](const auto& each) {
    const Peer& peer = each.second;
    return !peer.lost && !peer.missed && peer.silence >= silence_notice_after;
  });
  std::string silent;
  std::string back;
  for (auto& [number, peer] : peers_) {
    if (is_parent(number) || peer.lost || peer.missed == is_overdue(peer)) continue;
    if (!peer.missed && !is_due) continue;
    peer.missed = !peer.missed;
    std::string& names = peer.missed ? silent : back;
    append(names, names.empty() ? "" : ", ", printable(peer.card.host));
  }
  const std::string own = printable(position_.host);
  if (!back.empty()) user_->notice(concat(own, " hears from ", back, " again"));
  if (silent.empty()) return;
  user_->notice(concat(
      own, " has not heard from ", silent, " for ", format_duration(silence_notice_after),
      "; the job goes on unless that lasts ", format_duration(patience_), " (--host-timeout)"));
}

std::optional<std::string> Links::describe_missing_link() const {
  for (const auto& [number, peer] : peers_) {
    if (peer.heard) continue;
    const std::string us = position_.name();
    const std::string them = name_of(number);
    return is_parent(number) ? concat(us, " did not reach ", them, " at ", endpoints_of(peer.card))
                             : concat(them, " did not reach ", us, " at ", endpoints_of(card_));
  }
  return std::nullopt;
}

bool Links::any_child_left() const {
  return std::ranges::any_of(
      peers_, [&](const auto& each) { return !is_parent(each.first) && !each.second.lost; });
}

}  // namespace upmi::broker
