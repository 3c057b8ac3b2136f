// Makes one broker part of the tree, however it learnt of its neighbours.
//
// Each broker connects to its parent, and sends Ready once all its children have. When the root has
// heard from all of its own, it sends word down that the tree is up.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "server/broker/links.hpp"

namespace upmi::broker {

// This broker and all below it are linked. Their machines come along, by number.
struct Ready {
  std::vector<std::pair<int, Machine>> hosts;
};

// Owns the links, and hears what they carry until the tree is up. The files of boot/ call it, on
// the loop's thread.
//
// It does no I/O of its own. Every failure is a std::runtime_error, thrown from a method or from
// the loop, since only the caller knows how to tell the other brokers.
class WireUp final : LinkUser {
 public:
  struct Hooks {
    // On the root, once all have reported in. Gets the machines, by broker.
    std::function<void(const std::vector<Machine>&)> all_reported;
    // On every broker, after that. It may hand the links over to another user.
    std::function<void()> tree_up;
    // On every broker, before it reports in.
    std::function<void(const TreePosition&, Machine&)> survey = [](const TreePosition&, Machine&) {
    };
  };

  WireUp(io::Clock& clock, Transport& transport, Machine machine, Hooks hooks);

  // In this order. meet() makes one link early, while other brokers are still starting. connect()
  // makes the rest, and limits the time for all. Cards of other brokers are ignored.
  const Card& listen(TreePosition own);
  void meet(int broker, const Card& card);
  void connect(const std::map<int, Card>& cards);

  // After a failure: the links stay open, but this broker joins no job.
  void give_up() { state_ = State::given_up; }

  bool awaits_cards() const { return state_ == State::connecting && !has_all_cards_; }
  bool tree_is_up() const { return state_ == State::up; }
  Links& links() { return links_.value(); }

 private:
  enum class State : std::uint8_t { fresh, connecting, up, given_up };

  const TreePosition& position() { return links().position(); }
  void receive(int peer, std::string_view bytes) override;
  void lose(int peer, const Loss& loss) override;
  bool take_ready(int child, std::string_view bytes);
  void report_in();
  void report_if_ready();
  void come_up();
  void check_links();

  io::Clock& clock_;
  Transport& transport_;
  Machine machine_;
  Hooks hooks_;
  State state_ = State::fresh;
  bool has_all_cards_ = false;
  bool has_reported_in_ = false;  // Its own machine is in `ready_`.
  std::optional<Links> links_;
  std::unique_ptr<io::Alarm> deadline_;
  Ready ready_;
  std::set<int> children_ready_;
};

}  // namespace upmi::broker
