#include "t/sim/runs/remote_broker.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <utility>

namespace upmi::sim {

using namespace std::chrono_literals;

RemoteBroker::RemoteBroker(Stage& stage, std::string host, Hooks hooks)
    : Process(stage.timeline), stage_(stage), host_(std::move(host)), hooks_(std::move(hooks)) {
  join_tree();
}

void RemoteBroker::turn(const Action& action) {
  if (!is_running()) return;
  if (held_up_turns_) return held_up_turns_->push_back(action);
  try {
    action();
  } catch (const std::runtime_error& error) {
    stage_.timeline.trace(host_, " fails: ", error.what());
    insist(!member().broker, "the broker on ", host_, " failed in its tree: ", error.what());
    boots_.back().fail(error.what());
  }
  move_on();
}

// --- Rounds

void RemoteBroker::hear(const broker::BootLine& line) {
  const auto* assignment = std::get_if<broker::Assignment>(&line.message);
  has_had_assignment_ |= assignment != nullptr;
  if (assignment != nullptr && assignment->options.may_regroup) {
    time_between_trees_ = broker::patience_between_trees(assignment->options);
  }
  if (time_between_trees_) patience_->start(*time_between_trees_);
  has_lost_patience_ = false;
  const int round = line.round.value_or(called_round_);
  if (round > called_round_) {
    called_round_ = round;
    abandon_tree();
  }
  if (state_ == State::joining && round == round_ && !is_called()) boots_.back().hear(line.message);
}

// Each condition is one on which a loop of the real process returns.
void RemoteBroker::move_on() {
  if (state_ == State::joining && member().broker) state_ = State::following;
  if (state_ == State::following) {
    if (run_ != nullptr && run_->is_over()) {
      std::exchange(run_, nullptr)->finish();
      renew_lease();
    }
    if (run_ != nullptr || (!member().broker.value().may_exit() && !is_called())) return;
    leave_tree();
    state_ = State::between_trees;
  }
  if (is_called()) return join_tree();
  if (state_ == State::joining && boots_.back().is_over()) {
    // It lost a neighbour just as the tree came up, so the root can only lose it in turn.
    stage_.oracle.wronged(host_);
    return exit();
  }
  if (is_deserted() || (state_ == State::between_trees && !time_between_trees_)) exit();
}

void RemoteBroker::join_tree() {
  if (!members_.empty()) leave_tree();
  state_ = State::joining;
  round_ = called_round_;
  members_.emplace_back(stage_, *this, host_, std::bind_front(&RemoteBroker::make_run, this),
                        [this] { renew_lease(); });
  boots_.emplace_back(member(), member().wire_up, broker::Greeting{"", host_},
                      [this](const broker::BootMessage& message) {
                        hooks_.tell_root({round_, message});
                      });
}

void RemoteBroker::abandon_tree() {
  if (state_ != State::following) return;
  broker::Broker& broker = member().broker.value();
  for (const int peer : broker.position().neighbours()) broker.drop(peer, "the roll was called");
}

void RemoteBroker::leave_tree() {
  member().close();
  next_renewal_->stop();
  lease_ = {};
  set_watchdog({});
}

void RemoteBroker::exit() {
  stage_.timeline.trace("the broker on ", host_, " exits");
  leave_tree();
  state_ = State::exited;
  hooks_.exited();
}

broker::LinkUser* RemoteBroker::make_run(std::string_view plan) {
  const int hosts = member().broker.value().position().tree.hosts;
  run_ = &runs_.emplace_back(stage_, member(), broker::decode_plan(plan, hosts).value().job);
  renew_lease();
  return run_;
}

// --- The lease, and the front that enforces it

void RemoteBroker::renew_lease() {
  const broker::Links& links = member().wire_up.links();
  if (!links.position().options.may_regroup) return;
  const JobSpec* spec = run_ != nullptr ? &run_->job().spec : nullptr;
  if (const auto lease = lease_.renew(links, spec, stage_.timeline.now())) set_watchdog(*lease);
  next_renewal_->start(links.heartbeat());
}

void RemoteBroker::set_watchdog(Duration lease) {
  watchdog_due_.reset();
  if (lease == Duration{}) return;
  // The real front counts in ticks of this length.
  watchdog_due_ = stage_.timeline.now() + lease + 250ms;
  check_watchdog();
}

void RemoteBroker::check_watchdog() {
  if (!watchdog_due_) return;
  const Duration now = stage_.timeline.now();
  const Duration due = *watchdog_due_;
  if (due <= now) {
    stage_.timeline.trace("the lease on ", host_, " runs out");
    return kill();
  }
  if (next_watchdog_check_ > now && next_watchdog_check_ <= due) return;
  next_watchdog_check_ = due;
  stage_.timeline.after(due - now, [this] { check_watchdog(); });
}

// --- Faults

void RemoteBroker::kill() {
  if (!is_running()) return;
  if (run_ != nullptr) run_->kill_ranks();
  hooks_.tell_root({std::nullopt, broker::Farewell{}});
  exit();
}

void RemoteBroker::cut_off(int island) {
  member().station.island = island;
  // Such a broker knows no time limit yet, and stays until sshd's keepalive ends the login.
  if (!has_had_assignment_) turn_after(2min, [this] { login_ended(); });
}

void RemoteBroker::hold_up(Duration length, bool pacemaker_beats) {
  if (held_up_turns_) return;
  held_up_turns_.emplace();
  stay_held_up(stage_.timeline.now() + length, pacemaker_beats);
}

void RemoteBroker::stay_held_up(Duration waking, bool pacemaker_beats) {
  if (!is_running()) return;
  const Duration left = waking - stage_.timeline.now();
  if (left <= Duration{}) {
    stage_.timeline.trace(host_, " wakes");
    const std::vector<Action> turns = std::exchange(held_up_turns_, std::nullopt).value();
    for (const Action& action : turns) turn(action);
    return;
  }
  if (pacemaker_beats && state_ != State::between_trees) member().station.beat();
  stage_.timeline.after(std::min<Duration>(left, 500ms),
                        [this, waking, pacemaker_beats] { stay_held_up(waking, pacemaker_beats); });
}

}  // namespace upmi::sim
