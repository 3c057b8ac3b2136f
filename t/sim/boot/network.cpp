#include "t/sim/boot/network.hpp"

#include <stdexcept>
#include <utility>

namespace upmi::sim {
namespace {

constexpr std::chrono::milliseconds reconnect_interval{100};

}  // namespace

broker::Card Station::listen(const broker::TreePosition& position,
                             broker::TransportListener& listener) {
  if (!has_address) throw std::runtime_error(concat(position.host, " has no such interface"));
  listener_ = &listener;
  parent_number_ = position.is_root() ? -1 : position.parent();
  const std::string endpoint = concat(position.host, ':', ++network_.last_port);
  card_ = {position.host, {endpoint}, concat("key of ", endpoint)};
  network_.listening[endpoint] = this;
  return card_;
}

bool Station::connect(const broker::Card& parent) {
  parent_card_ = parent;
  process_.turn_after({}, [this] { dial(); });
  return true;
}

void Station::dial() {
  const auto found = network_.listening.find(parent_card_.endpoints.at(0));
  if (found == network_.listening.end() || behind_firewall || !reaches(*found->second)) {
    return process_.turn_after(10 * reconnect_interval, [this] { dial(); });
  }
  Station& parent = *found->second;
  outgoing_ = &parent.incoming_.emplace_back(
      Connection{this, &parent, Lane(network_.latency), Lane(network_.latency)});
  greet_parent(*outgoing_);
}

// A parent that cannot decrypt the greeting hangs up without a word.
void Station::greet_parent(Connection& connection) {
  carry(connection, [this, &connection] {
    Station& parent = *connection.parent;
    if (parent.card_.public_key != parent_card_.public_key) {
      parent.hang_up(connection);
      return parent.listener_->incoming_closed();
    }
    parent.applicants_.push_back(&connection);
    parent.listener_->applied(card_.public_key);
  });
}

void Station::answer_applicant(std::optional<int> child) {
  Connection& connection = *applicants_.at(0);
  applicants_.pop_front();
  if (!child) process_.turn_after({}, [this] { listener_->incoming_closed(); });
  if (connection.child == nullptr) {
    if (child) throw std::logic_error("a stranger was admitted");
    return;
  }
  connection.admitted_as = child.value_or(-1);
  carry(connection, [&applicant = *connection.child, admitted = child.has_value()] {
    if (!admitted) return applicant.listener_->refused();
    applicant.admitted_ = true;
    applicant.flush();
  });
}

std::vector<int> Station::send(std::span<const int> peers, std::string_view head,
                               std::string_view bytes) {
  const std::string frame = concat(head, bytes);
  std::vector<int> gone;
  for (const int peer : peers) {
    if (peer == parent_number_) {
      unsent_.push_back(frame);
      flush();
    } else if (const auto route = routes_.find(peer); route != routes_.end()) {
      if (route->second->gone) gone.push_back(peer);
      carry(*route->second, [&child = *route->second->child, frame] {
        child.listener_->received(child.parent_number_, frame);
      });
    }
  }
  return gone;
}

void Station::beat() {
  if (pacemaker_mark_ == 0) return;
  std::vector<int> peers{parent_number_};
  for (const auto& [child, connection] : routes_) peers.push_back(child);
  std::erase_if(peers, [this](int peer) { return forgotten_.contains(peer); });
  send(peers, {&pacemaker_mark_, 1}, "");
}

void Station::flush() {
  if (!admitted_) return;
  for (std::string& frame : std::exchange(unsent_, {})) {
    carry(*outgoing_, [&connection = *outgoing_, frame = std::move(frame)] {
      connection.parent->routes_.try_emplace(connection.admitted_as, &connection);
      connection.parent->listener_->received(connection.admitted_as, frame);
    });
  }
}

void Station::poll_soon() {
  if (std::exchange(polling_, true)) return;
  process_.turn_after({}, [this] {
    polling_ = false;
    listener_->drained(false);
    listener_->drained(true);
  });
}

// Runs `arrival` in the process at the other end.
void Station::carry(Connection& connection, Action arrival) {
  if (silent) return;
  const bool upward = this == connection.child;
  Station& receiver = upward ? *connection.parent : *connection.child;
  Lane& lane = upward ? connection.up : connection.down;
  lane.carry(network_.timeline, [this, &receiver, arrival = std::move(arrival)] {
    if (!receiver.silent && receiver.island == island) receiver.process_.turn(arrival);
  });
}

void Station::hang_up(Connection& connection) {
  if (connection.child == nullptr) return;
  carry(connection, [&child = *connection.child, &connection] {
    if (child.outgoing_ != &connection) return;
    child.outgoing_ = nullptr;
    child.admitted_ = false;
    child.process_.turn_after(reconnect_interval, [&child] { child.dial(); });
    child.listener_->outgoing_closed();
  });
}

void Station::close() {
  if (listener_ != nullptr) network_.listening.erase(card_.endpoints.front());
  for (Connection& connection : incoming_) hang_up(connection);
  if (outgoing_ == nullptr) return;
  carry(*outgoing_, [&timeline = network_.timeline, &connection = *outgoing_] {
    // The monitor's event can come before the socket itself knows.
    timeline.after(timeline.random.up_to(std::chrono::milliseconds{3}),
                   [&connection] { connection.gone = true; });
    connection.parent->listener_->incoming_closed();
  });
}

void Station::meet_stranger(bool applies) {
  if (listener_ == nullptr) return;
  if (!applies) return listener_->incoming_closed();
  applicants_.push_back(&incoming_.emplace_back(Connection{nullptr, this, Lane({}), Lane({})}));
  listener_->applied("a stranger's key");
}

}  // namespace upmi::sim
