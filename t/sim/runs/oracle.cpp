#include "t/sim/runs/oracle.hpp"

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

namespace upmi::sim {

using namespace std::chrono_literals;

RestartOracle::RestartOracle(const RestartScenario& scenario, const Timeline& timeline)
    : scenario_(scenario), timeline_(timeline) {
  const Placement& placement = scenario.job.placement;
  homes_.reserve(placement.size);
  for (int rank = 0; rank < placement.size; ++rank) {
    homes_.push_back(scenario.hosts.at(placement.host_of(rank) - 1).host.name);
  }
}

const HostPlan& RestartOracle::plan_of(const std::string& host) const {
  return *std::ranges::find_if(scenario_.hosts,
                               [&](const HostPlan& each) { return each.host.name == host; });
}

bool RestartOracle::is_sound(const std::string& host) const {
  return !harmed_.contains(host) && !wronged_.contains(host) && !unhealthy_.contains(host);
}

bool RestartOracle::is_full_size(const std::string& host) const {
  return plan_of(host).host.slots == scenario_.slots;
}

bool RestartOracle::is_past_timeout() const {
  const std::optional<Duration> timeout = scenario_.job.spec.rules.timeout;
  return timeout && timeline_.now() - epoch_ >= *timeout;
}

// --- Processes

void RestartOracle::check_ended(const std::string& host, bool passed) {
  (passed ? passed_ : unhealthy_).insert(host);
}

void RestartOracle::rank_started(int attempt, int rank, const std::string& host) {
  insist(attempt >= dead_attempts_, "an old rank outlived the fence: rank ", rank, " of attempt ",
         attempt, " has only now started on ", host);
  insist(homes_.at(rank) == host, "rank ", rank, " started on the wrong host, ", host);
  insist(attempts_.back().living.emplace(rank, host).second, "rank ", rank, " started twice");
}

void RestartOracle::rank_left_barrier(int attempt) {
  insist(attempts_.at(attempt).entered == std::ssize(homes_), "a barrier opened early");
  ++attempts_.at(attempt).released;
}

void RestartOracle::rank_failed(int attempt, int rank, const Exit& exit) {
  attempts_.at(attempt).failures[rank] = exit.status();
}

void RestartOracle::rank_died(int attempt, int rank) { attempts_.at(attempt).living.erase(rank); }

void RestartOracle::fence_ended() {
  dead_attempts_ = static_cast<int>(attempts_.size());
  if (attempts_.empty() || attempts_.back().living.empty()) return;
  const auto& [rank, host] = *attempts_.back().living.begin();
  insist(false, "an old rank outlived the fence: rank ", rank, " still runs on ", host);
}

// --- Runs

void RestartOracle::tree_is_up(const std::vector<Host>& hosts) {
  for (const HostPlan& plan : scenario_.hosts) {
    const std::string& name = plan.host.name;
    insist(std::ranges::count(hosts, name, &Host::name) == 1 || !is_sound(name) ||
               blamed_twice_.contains(name),
           "a sound host was given up: ", name);
  }
}

void RestartOracle::kill_ordered() {
  if (!kill_ordered_at_) kill_ordered_at_ = timeline_.now();
}

// A broker waits 10 s and the grace for a child that is silent or held up, and not until it wakes.
void RestartOracle::run_ended() {
  const Duration grace = scenario_.job.spec.rules.grace;
  const Duration limit = 1s + grace + std::ssize(harmed_) * (13s + grace);
  const Duration ordered = std::exchange(kill_ordered_at_, std::nullopt).value_or(timeline_.now());
  insist(timeline_.now() - ordered <= limit, "the verdict was withheld");
}

// --- Attempts

void RestartOracle::attempt_began(const Job& job) {
  insist(job.restart_count == std::ssize(attempts_), "the restart count is wrong");
  insist(job_names_.insert(job.name).second, "two attempts have the same name");
  insist(!reason_to_end(), "an attempt was made although the launch should have ended");
  fence_ended();
  check_spacing();

  std::vector<std::string> homes;
  homes.reserve(job.placement.size);
  for (int rank = 0; rank < job.placement.size; ++rank) {
    const std::string& host = homes.emplace_back(job.host_labels.at(job.placement.host_of(rank)));
    insist(job.spec.recovery.health_check.empty() || passed_.contains(host), host,
           " has a rank, but has not passed the check");
  }
  check_moves(homes);
  check_blamed_host_is_replaced(job);
  homes_ = std::move(homes);
  passed_.clear();
  attempts_.push_back({timeline_.now()});
}

// After the second, third and fourth quick failure in a row: a quarter, a half and all of it.
void RestartOracle::check_spacing() const {
  const Duration interval = scenario_.job.spec.recovery.restart_interval;
  int quick_failures = 0;
  for (const Attempt& each : attempts_) {
    quick_failures = each.judged - each.began < interval ? quick_failures + 1 : 0;
  }
  if (quick_failures < 2) return;
  const Duration least = interval / (1 << std::max(4 - quick_failures, 0));
  insist(timeline_.now() - attempts_.back().began >= least, "attempts came too close together");
}

void RestartOracle::check_moves(const std::vector<std::string>& homes) {
  insist(homes.size() == homes_.size(), "the job has changed its size");
  for (std::size_t rank = 0; rank < homes.size(); ++rank) {
    const std::string& before = homes_[rank];
    for (std::size_t other = 0; other < rank; ++other) {
      insist((homes[other] == homes[rank]) == (homes_[other] == before), "rank ", rank,
             " has other neighbours than before");
    }
    insist(std::ranges::count(homes, homes[rank]) <= plan_of(homes[rank]).host.slots, homes[rank],
           " has more ranks than slots");
    if (homes[rank] == before) continue;
    insist(!is_sound(before) || before == due_for_replacement_, "rank ", rank,
           " was moved off a sound host, ", before);
    way_to_success_ = before == due_for_replacement_ ? LaunchEnd::replaced_blamed_host
                      : unhealthy_.contains(before)  ? LaunchEnd::replaced_unhealthy_host
                                                     : LaunchEnd::replaced_lost_host;
  }
}

void RestartOracle::check_blamed_host_is_replaced(const Job& job) const {
  bool keeps_ranks = false;
  bool has_spare = false;
  for (int number = 1; number < std::ssize(job.host_labels); ++number) {
    const std::string& host = job.host_labels[number];
    const bool has_ranks = job.placement.count_on(number) > 0;
    keeps_ranks |= has_ranks && host == due_for_replacement_;
    has_spare |= !has_ranks && is_full_size(host);
  }
  insist(!keeps_ranks || !has_spare, "a host that has failed twice was not replaced");
}

void RestartOracle::attempt_judged(const Verdict& verdict) {
  Attempt& attempt = attempts_.back();
  attempt.judged = timeline_.now();
  attempt.cause = verdict.cause;
  attempt.ranks_succeeded = verdict.ranks_succeeded;
  insist(!verdict.ranks_succeeded || attempt.released == std::ssize(homes_),
         "wrong verdict: not all ranks have succeeded");
  check_verdict(attempt);

  const auto culprit_host = [](const Attempt& each) {
    return each.cause.kind == CauseKind::failed ? each.cause.host : "";
  };
  due_for_replacement_.reset();
  const std::string host = culprit_host(attempt);
  if (host.empty() || attempts_.size() < 2 || culprit_host(attempts_.end()[-2]) != host) return;
  due_for_replacement_ = host;
  blamed_twice_.insert(host);
}

void RestartOracle::check_verdict(const Attempt& attempt) const {
  const Cause& cause = attempt.cause;
  insist(cause.text != late_news, "a run heard a message of the run before");
  const auto is_true = [&] {
    switch (cause.kind) {
      case CauseKind::none:
        return attempt.released == std::ssize(homes_);
      case CauseKind::failed: {
        const int rank = cause.rank.value().rank;
        const auto failure = attempt.failures.find(rank);
        return failure != attempt.failures.end() && failure->second == cause.status &&
               homes_.at(rank) == cause.host;
      }
      case CauseKind::host_lost:
      case CauseKind::launcher_failed:
        return harmed_.contains(cause.host) || wronged_.contains(cause.host);
      case CauseKind::timeout:
        return is_past_timeout() || scenario_.job.spec.rules.barrier_timeout.has_value();
      case CauseKind::interrupted:
        return was_signalled_;
      default:
        return false;
    }
  };
  insist(is_true(), "wrong verdict: ", cause.text);
}

// --- The end

// Empty if an attempt is due, as long as there are hosts for it.
std::optional<LaunchEnd> RestartOracle::reason_to_end() const {
  if (was_signalled_) return LaunchEnd::stopped;
  if (attempts_.empty()) return std::nullopt;
  const Cause& cause = attempts_.back().cause;
  const Recovery& rules = scenario_.job.spec.recovery;
  if (cause.status == 0) return attempts_.size() == 1 ? LaunchEnd::succeeded : way_to_success_;
  if (is_past_timeout() || attempts_.back().ranks_succeeded) return LaunchEnd::stopped;
  if (cause.kind == CauseKind::failed &&
      std::ranges::count(rules.final_statuses, cause.status) > 0) {
    return LaunchEnd::final_status;
  }
  if (std::ssize(attempts_) > rules.max_restarts) return LaunchEnd::out_of_restarts;
  return std::nullopt;
}

void RestartOracle::concluded(const Cause& cause) {
  const bool has_succeeded = !attempts_.empty() && attempts_.back().cause.status == 0;
  insist((cause.status == 0) == has_succeeded, "the status is wrong: ", cause.status);
  end_ = reason_to_end().value_or(is_past_timeout() ? LaunchEnd::stopped : LaunchEnd::out_of_hosts);
  const auto is_usable = [this](const HostPlan& plan) {
    return is_sound(plan.host.name) && is_full_size(plan.host.name);
  };
  insist(end_ != LaunchEnd::out_of_hosts ||
             std::ranges::count_if(scenario_.hosts, is_usable) < scenario_.needed_hosts,
         "an attempt was due and had hosts, but the launch ended: ", cause.text);
}

LaunchEnd RestartOracle::finish() const {
  for (const Attempt& each : attempts_) insist(each.living.empty(), "a rank outlived the launch");
  return end_;
}

}  // namespace upmi::sim
