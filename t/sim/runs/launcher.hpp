// One simulated launch with restarts, as its root sees it.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/fence.hpp"
#include "server/recovery/attempts.hpp"
#include "t/sim/runs/faults.hpp"

namespace upmi::sim {

// Does what boot/root.cpp, broker::Leader and launch::UserSide do in the real process, with real
// Attempts and a real Fence. Wherever those run their loop, it steps the timeline.
class RestartLauncher final : Process, recovery::Site, recovery::User {
 public:
  explicit RestartLauncher(Stage& stage);

  // Throws if the oracle objects.
  LaunchEnd play();

 private:
  void turn(const Action& action) override { action(); }

  const Job& job() const override { return job_; }
  Verdict run(Job job) override;
  std::vector<int> end_run() override;
  std::vector<int> call_roll(std::vector<int> missing) override;
  std::vector<recovery::Dropout> regroup(const recovery::Lineup& lineup) override;

  Duration now() const override { return stage_.timeline.now() - epoch_; }
  std::optional<Cause> stop_cause() const override;
  void pause_until(Duration time) override;
  std::optional<std::string> obstacle_to_repeating_input() const override { return std::nullopt; }
  void say(std::string_view line) override { stage_.timeline.trace("upmi: ", line); }
  int conclude(const Job& job, const Verdict& verdict,
               std::span<const EarlierAttempt> earlier) override;

  void run_until(const std::function<bool()>& is_done, std::string_view complaint);
  void wait_until(const std::function<bool()>& is_done);
  void link(const std::vector<Host>& hosts, Job job);
  void close_tree();
  broker::Broker& root() { return tree_->broker.value(); }
  void take_note(const broker::ForNextRun& note);
  void signalled();

  Stage& stage_;
  SshLogins logins_;
  Faults faults_;
  broker::Fence fence_;
  std::deque<Member> members_;
  Member* tree_ = nullptr;
  Job job_;  // For the current tree.
  std::deque<HostRun> runs_;
  Job run_job_;
  HostRun* run_ = nullptr;
  std::vector<int> lost_;  // In the current run.
  Duration epoch_{};
  std::optional<Cause> stop_;
};

}  // namespace upmi::sim
