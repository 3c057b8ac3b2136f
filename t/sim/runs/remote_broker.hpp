// A simulated broker that the launcher has started through a login, with its front.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/boot/remote_boot.hpp"
#include "server/broker/fence.hpp"
#include "t/sim/runs/host_run.hpp"

namespace upmi::sim {

// Does what boot/remote.cpp, broker::Follower and the front's Watchdog do in the real processes,
// with a real RemoteBoot and a real Lease. Its login keeps it until the launch is over.
class RemoteBroker final : public Process {
 public:
  // The login's other end.
  struct Hooks {
    std::function<void(const broker::BootLine&)> tell_root;
    Action exited;
  };

  RemoteBroker(Stage& stage, std::string host, Hooks hooks);

  void turn(const Action& action) override;
  void hear(const broker::BootLine& line);
  void login_ended() { has_login_ended_ = true; }
  bool is_running() const { return state_ != State::exited; }

  // --- Faults

  void kill();
  void hold_up(Duration length, bool pacemaker_beats);
  void cut_off(int island);

 private:
  enum class State : std::uint8_t { joining, following, between_trees, exited };

  bool is_called() const { return called_round_ > round_; }
  bool is_deserted() const { return has_login_ended_ || has_lost_patience_; }
  Member& member() { return members_.back(); }

  void move_on();
  void join_tree();
  void abandon_tree();
  void leave_tree();
  void exit();
  broker::LinkUser* make_run(std::string_view plan);
  void renew_lease();
  void set_watchdog(Duration lease);
  void check_watchdog();
  void stay_held_up(Duration waking, bool pacemaker_beats);

  Stage& stage_;
  std::string host_;
  Hooks hooks_;
  State state_ = State::joining;
  std::deque<Member> members_;  // The last of each is the current one.
  std::deque<broker::RemoteBoot> boots_;
  std::deque<HostRun> runs_;
  HostRun* run_ = nullptr;
  std::optional<std::vector<Action>> held_up_turns_;  // Set while the loop is stopped.

  int round_ = 0;
  int called_round_ = 0;
  bool has_had_assignment_ = false;
  bool has_login_ended_ = false;
  bool has_lost_patience_ = false;
  std::optional<Duration> time_between_trees_;
  std::unique_ptr<io::Alarm> patience_ = make_alarm([this] { has_lost_patience_ = true; });

  broker::Lease lease_;
  std::unique_ptr<io::Alarm> next_renewal_ = make_alarm([this] { renew_lease(); });
  std::optional<Duration> watchdog_due_;
  std::optional<Duration> next_watchdog_check_;
};

}  // namespace upmi::sim
