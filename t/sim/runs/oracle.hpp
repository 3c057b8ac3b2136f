// Sees what really happens in one launch with restarts, and objects to what must not.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "t/sim/boot/timeline.hpp"
#include "t/sim/runs/scenario.hpp"

namespace upmi::sim {

// An objection is no std::runtime_error, which the code under test would catch.
template <class... Pieces>
void insist(bool holds, const Pieces&... complaint) {
  if (!holds) throw std::logic_error(concat(complaint...));
}

// The text of a fault that each broker sends once its run is over. No later run may hear it.
constexpr std::string_view late_news = "late news";

enum class LaunchEnd : std::uint8_t {
  succeeded,
  restarted,
  replaced_lost_host,
  replaced_blamed_host,
  replaced_unhealthy_host,
  out_of_restarts,
  out_of_hosts,
  final_status,
  stopped,
};

// It shares no logic with server/recovery/. Hosts are known by their names, and attempts count
// from 0. Each method throws if the oracle objects.
class RestartOracle {
 public:
  RestartOracle(const RestartScenario& scenario, const Timeline& timeline);

  // --- Faults

  void harmed(const std::string& host) { harmed_.insert(host); }
  // The host is sound, but the fault of another host makes it look as if it were not.
  void wronged(const std::string& host) { wronged_.insert(host); }
  void signalled() { was_signalled_ = true; }

  // --- Processes

  void check_ended(const std::string& host, bool passed);
  void rank_started(int attempt, int rank, const std::string& host);
  void rank_entered_barrier(int attempt) { ++attempts_.at(attempt).entered; }
  void rank_left_barrier(int attempt);
  void rank_failed(int attempt, int rank, const Exit& exit);
  void rank_died(int attempt, int rank);

  // --- The launcher

  void job_began() { epoch_ = timeline_.now(); }
  void tree_is_up(const std::vector<Host>& hosts);
  void kill_ordered();
  void run_ended();
  // The launcher now takes all ranks so far for dead.
  void fence_ended();
  void attempt_began(const Job& job);
  void attempt_judged(const Verdict& verdict);
  void concluded(const Cause& cause);

  // Once all brokers have exited.
  LaunchEnd finish() const;

 private:
  struct Attempt {
    Duration began{};
    Duration judged{};
    std::map<int, std::string> living;  // The host of each rank that is alive.
    std::map<int, int> failures;        // The status of each rank that has failed by itself.
    int entered = 0;
    int released = 0;
    Cause cause;
    bool ranks_succeeded = false;
  };

  void check_verdict(const Attempt& attempt) const;
  void check_spacing() const;
  void check_moves(const std::vector<std::string>& homes);
  void check_blamed_host_is_replaced(const Job& job) const;
  std::optional<LaunchEnd> reason_to_end() const;
  bool is_sound(const std::string& host) const;
  bool is_full_size(const std::string& host) const;
  bool is_past_timeout() const;
  const HostPlan& plan_of(const std::string& host) const;

  const RestartScenario& scenario_;
  const Timeline& timeline_;
  Duration epoch_{};
  std::vector<Attempt> attempts_;
  int dead_attempts_ = 0;           // The first ones, which may have no rank any more.
  std::vector<std::string> homes_;  // By rank: its host in the latest attempt.
  std::set<std::string> job_names_;
  std::set<std::string> harmed_;
  std::set<std::string> wronged_;
  std::set<std::string> unhealthy_;
  std::set<std::string> passed_;  // Since the last attempt began.
  std::set<std::string> blamed_twice_;
  std::optional<std::string> due_for_replacement_;
  std::optional<Duration> kill_ordered_at_;
  bool was_signalled_ = false;
  LaunchEnd way_to_success_ = LaunchEnd::restarted;
  LaunchEnd end_ = LaunchEnd::succeeded;
};

}  // namespace upmi::sim
