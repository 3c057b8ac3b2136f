#include "t/sim/runs/launcher.hpp"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <stdexcept>
#include <utility>

namespace upmi::sim {

RestartLauncher::RestartLauncher(Stage& stage)
    : Process(stage.timeline),
      stage_(stage),
      logins_(stage, *this, [this](const std::string& host) { fence_.lift(host); }),
      faults_(stage, logins_, [this] { signalled(); }) {}

// No fault comes before the first tree is up. That part of a launch is for boot-sim.
LaunchEnd RestartLauncher::play() {
  const RestartScenario& scenario = stage_.scenario;
  stage_.timeline.trace(scenario.describe());
  std::vector<Host> hosts;
  hosts.reserve(scenario.hosts.size());
  for (const HostPlan& plan : scenario.hosts) hosts.push_back(plan.host);
  link(hosts, scenario.job);

  epoch_ = stage_.timeline.now();
  stage_.oracle.job_began();
  if (const auto timeout = scenario.job.spec.rules.timeout) turn_after(*timeout, [] {});
  recovery::Attempts(*this, *this, recovery::Lineup::with_spares(hosts, scenario.job)).run();

  if (tree_ != nullptr) {
    root().dismiss();
    run_until([this] { return root().may_exit(); }, "the launcher never exited");
  }
  close_tree();
  logins_.close();
  for (const Host& host : hosts) {
    run_until([&] { return logins_.brokers_on(host.name).empty(); }, "a broker never exited");
  }
  return stage_.oracle.finish();
}

void RestartLauncher::run_until(const std::function<bool()>& is_done, std::string_view complaint) {
  constexpr std::chrono::minutes horizon{15};
  while (!is_done()) insist(stage_.timeline.now() < horizon && stage_.timeline.step(), complaint);
}

void RestartLauncher::wait_until(const std::function<bool()>& is_done) {
  run_until([&] { return is_done() || stop_cause(); }, "the next attempt never began");
}

// --- Runs

Verdict RestartLauncher::run(Job job) {
  faults_.take_step();
  run_job_ = std::move(job);
  root().begin_run(broker::encode_plan({run_job_}));
  const bool is_attempt = !run_->is_health_check();
  stage_.timeline.trace(is_attempt ? "attempt " : "health check before attempt ",
                        run_job_.restart_count);
  if (is_attempt) stage_.oracle.attempt_began(run_job_);
  run_until([this] { return run_->verdict().has_value(); }, "a run never concluded");
  Verdict verdict = run_->verdict().value();
  if (is_attempt) stage_.oracle.attempt_judged(verdict);
  return verdict;
}

void RestartLauncher::take_note(const broker::ForNextRun& note) {
  const auto& lost = std::get<broker::LostBroker>(note);
  lost_.push_back(lost.broker);
  if (run_job_.spec.recovery.max_restarts == 0) return;
  fence_.add(lost, stage_.scenario.options, logins_.hosts(), job_.spec.rules, now());
}

std::vector<int> RestartLauncher::end_run() {
  run_until([this] { return run_->is_over(); }, "a run never ended");
  std::exchange(run_, nullptr)->finish();
  stage_.oracle.run_ended();
  faults_.take_step();
  return std::exchange(lost_, {});
}

// --- Trees

// Returns early for a stop_cause().
void RestartLauncher::link(const std::vector<Host>& hosts, Job job) {
  const auto make_run = [this](std::string_view /*plan*/) {
    return run_ = &runs_.emplace_back(stage_, *tree_, run_job_,
                                      std::bind_front(&RestartLauncher::take_note, this));
  };
  Process& owner = *this;
  tree_ = &members_.emplace_back(stage_, owner, "launcher", make_run, [] {});
  logins_.link(hosts, *tree_);
  wait_until([this] { return tree_->broker.has_value(); });
  if (!tree_->broker) return close_tree();

  job_ = std::move(job);
  job_.host_labels = {"launcher"};
  for (const Host& host : hosts) job_.host_labels.push_back(host.name);
  logins_.note_tree_is_up();
  fence_ = {};
  stage_.oracle.tree_is_up(hosts);
}

void RestartLauncher::close_tree() {
  logins_.give_up_linking();
  if (tree_ != nullptr) std::exchange(tree_, nullptr)->close();
}

std::vector<int> RestartLauncher::call_roll(std::vector<int> missing) {
  logins_.call_roll();
  close_tree();
  if (fence_.end() > now()) turn_after(fence_.end() - now(), [] {});
  wait_until([this] { return now() >= fence_.end(); });
  if (stop_cause()) return missing;
  stage_.timeline.trace("the fence has ended");
  stage_.oracle.fence_ended();
  std::erase_if(missing, [this](int broker) { return logins_.has_answered(broker); });
  return missing;
}

std::vector<recovery::Dropout> RestartLauncher::regroup(const recovery::Lineup& lineup) {
  close_tree();
  for (int tries_left = 2; !stop_cause(); --tries_left) {
    try {
      faults_.take_step();
      link(lineup.hosts(), lineup.renumber(stage_.scenario.job));
      break;
    } catch (const std::runtime_error& error) {
      close_tree();
      say(error.what());
      std::vector<recovery::Dropout> dropouts;
      if (const auto* failure = dynamic_cast<const LinkFailure*>(&error)) {
        dropouts.reserve(failure->brokers.size());
        for (const int broker : failure->brokers) dropouts.push_back({broker, "cannot be reached"});
      }
      if (!dropouts.empty()) return dropouts;
      if (tries_left == 0) throw;
    }
  }
  return {};
}

// --- The user

std::optional<Cause> RestartLauncher::stop_cause() const {
  const std::optional<Duration> timeout = stage_.scenario.job.spec.rules.timeout;
  if (stop_ || !timeout || runs_.empty() || now() < *timeout) return stop_;
  return Cause{CauseKind::timeout, timeout_status, "timed out (--timeout)"};
}

void RestartLauncher::pause_until(Duration time) {
  if (time > now()) turn_after(time - now(), [] {});
  wait_until([&] { return now() >= time; });
}

void RestartLauncher::signalled() {
  stage_.timeline.trace("FAULT: the launcher gets SIGTERM");
  stage_.oracle.signalled();
  stop_ = {CauseKind::interrupted, signal_status_base + SIGTERM, "received SIGTERM"};
  if (run_ != nullptr) run_->signalled(SIGTERM);
}

int RestartLauncher::conclude(const Job& /*job*/, const Verdict& verdict,
                              std::span<const EarlierAttempt> /*earlier*/) {
  stage_.oracle.concluded(verdict.cause);
  return verdict.cause.status;
}

}  // namespace upmi::sim
