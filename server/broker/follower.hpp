// The process of any broker but the root, however it was started. It plays its part in whichever
// runs the root begins.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "server/broker/branch_run.hpp"
#include "server/broker/fence.hpp"
#include "server/broker/tree_member.hpp"
#include "server/io/signals.hpp"
#include "server/launch/watchdog.hpp"

namespace upmi::broker {

// Owns this broker's place in the current tree, the current run and the process's signals. The
// files of boot/ make it, and drive its wire-up. It is used only on the loop's thread.
//
// Until the first run, a signal to end is a StartError out of the loop.
class Follower {
 public:
  struct Hooks {
    std::function<void()> tree_up;
    // Before each run.
    std::function<supervisor::Workplace(const Plan&)> prepare = [](const Plan&) {
      return supervisor::Workplace{};
    };
    // For each signal that ends or warns the job, except that of a shutdown.
    std::function<void(int signal)> signalled = [](int) {};
    // For a child of this process that exits while there is no run.
    std::function<void(int pid, const Exit&)> child_exited = [](int, const Exit&) {};
    // Set if the root may replace this host. It must outlive the follower.
    const launch::Watchdog* watchdog = nullptr;
  };

  Follower(io::Loop& loop, Hooks hooks);

  WireUp& new_tree();
  bool tree_is_up() const { return tree_ && tree_->is_up(); }
  // Runs the loop until this broker is done with the tree, and closes its links. Returns the status
  // of its last run.
  int follow();
  // The root has given this tree up, so any run on it is to end, and follow() to return.
  void abandon_tree();

  // Whether this process has been told to end, and so must not join another tree.
  bool must_exit() const { return is_going_down_ || pending_signal_; }

 private:
  Broker& broker() { return tree_.value().broker(); }
  LinkUser* make_run(std::string_view bytes);
  int finish_run();
  void renew_lease();
  void end_lease();
  void signalled(int signal, SignalRoute route);
  void child_exited();
  void front_lost();
  void shutting_down();

  io::Loop& loop_;
  Hooks hooks_;
  std::optional<TreeMember> tree_;
  std::optional<BranchRun> run_;
  Lease lease_;
  io::Timer next_renewal_;
  io::Signals signals_;
  bool has_had_run_ = false;
  bool is_tree_abandoned_ = false;
  bool is_going_down_ = false;  // Its front is lost, or its host is shutting down.
  // What has happened between runs, and the next run has to hear.
  bool is_suspended_ = false;
  std::optional<int> pending_signal_;
};

}  // namespace upmi::broker
