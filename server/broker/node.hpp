// One broker, from wire-up to exit, however it was placed.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "server/broker/branch.hpp"
#include "server/io/signals.hpp"

namespace upmi::broker {

// Until the tree is up, every failure is an exception out of the loop: the caller knows how to
// tell the other brokers. A StartError carries a status.
class Node {
 public:
  struct Hooks {
    // On the root, once all have reported in. Gets the machines' names, by broker.
    std::function<Start(std::vector<std::string>)> plan;
    // On every broker, once the root has said what to do.
    std::function<void()> tree_up = [] {};
    std::function<void(int pid, const Exit&)> other_child_exited = [](int, const Exit&) {};
  };

  Node(io::Loop& loop, Hooks hooks);

  // These three, in this order.
  const Card& listen(TreePosition position);
  void connect(const std::map<int, Card>& neighbours);
  int run(ReportFile& report);

  bool suspended() const { return suspended_; }
  bool tree_is_up() const { return tree_is_up_; }

 private:
  void receive(int peer, std::string_view bytes);
  void lose(int peer, std::string_view why);
  void signalled(int signal, bool through_front);
  void child_ready(Ready ready);
  void report_if_ready();
  void start(Start start);
  void check_wire_up();
  Links& links() { return links_.value(); }

  io::Loop& loop_;
  Hooks hooks_;
  TreePosition position_;
  std::optional<Links> links_;
  std::optional<Branch> branch_;
  io::Signals signals_;
  io::Timer wire_up_deadline_;
  Ready ready_;
  int children_ready_ = 0;
  bool tree_is_up_ = false;
  bool suspended_ = false;  // Before there is a job to suspend.
};

}  // namespace upmi::broker
