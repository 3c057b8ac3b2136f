// The process of broker 0, however it was started. It decides which runs there are.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "server/broker/root_run.hpp"
#include "server/broker/tree_member.hpp"
#include "server/launch/user_side.hpp"
#include "server/recovery/attempts.hpp"

namespace upmi::broker {

// Owns the UserSide, this broker's place in the current tree, and the current run. The files of
// boot/ make it, and drive its wire-up. It is used only on the loop's thread.
class Leader final : recovery::Site {
 public:
  struct Hooks {
    // Once all brokers of a tree have reported in. Gets the machines, by broker. Returns nullopt if
    // there is no job to run.
    std::function<std::optional<Plan>(const std::vector<Machine>&)> plan;
    std::function<void()> tree_up;
    // The rest is for a root that has started the other brokers itself.
    launch::UserSide::Hooks user;
    std::function<void(const LostBroker&)> broker_lost = [](const LostBroker&) {};
    // As in recovery::Site.
    std::function<std::vector<int>(std::vector<int>)> call_roll = std::identity();
    std::function<std::vector<recovery::Dropout>(const recovery::Lineup&)> regroup;
  };

  Leader(io::Loop& loop, ReportFile& report, Hooks hooks);

  launch::UserSide& user() { return user_; }

  // Closes the links of the tree before, if there was one.
  WireUp& new_tree();
  void close_tree() { tree_.reset(); }
  // Runs the loop until that tree is up. Failures are exceptions, as in WireUp. A signal or
  // --timeout is a StartError with its status.
  void await_tree();

  // Runs the job's attempts, and returns the launcher's status once the other brokers have left.
  // Without a lineup, the hosts are fixed.
  int lead(std::optional<recovery::Lineup> lineup = {});

  // Whether the current run is an attempt after which the job may be restarted.
  bool may_restart_run() const { return run_plan_.job.spec.recovery.max_restarts > 0; }

 private:
  const Job& job() const override { return plan_.value().job; }
  Verdict run(Job job) override;
  std::vector<int> end_run() override;
  std::vector<int> call_roll(std::vector<int> missing) override {
    return hooks_.call_roll(std::move(missing));
  }
  std::vector<recovery::Dropout> regroup(const recovery::Lineup& lineup) override {
    return hooks_.regroup(lineup);
  }

  Broker& broker() { return tree_.value().broker(); }
  LinkUser* make_run();
  void note_for_next_run(const ForNextRun& note);

  io::Loop& loop_;
  Hooks hooks_;
  launch::UserSide user_;
  std::optional<TreeMember> tree_;
  std::optional<Plan> plan_;  // For the current tree.
  Plan run_plan_;             // Made from that one, for the current run.
  std::optional<RootRun> run_;
  // In the current run.
  std::vector<int> lost_;
  std::optional<int> shutting_down_;
};

}  // namespace upmi::broker
