#include "server/broker/follower.hpp"

#include <utility>

#include "server/launch/front.hpp"
#include "server/process/children.hpp"

namespace upmi::broker {

Follower::Follower(io::Loop& loop, Hooks hooks)
    : loop_(loop),
      hooks_(std::move(hooks)),
      next_renewal_(loop, [this] { renew_lease(); }),
      signals_(loop, {.signalled = std::bind_front(&Follower::signalled, this),
                      .child_exited = [this] { child_exited(); },
                      .front_lost = [this] { front_lost(); },
                      .manages_job = launch::signals_whole_job,
                      .shutting_down = [this] { shutting_down(); }}) {}

WireUp& Follower::new_tree() {
  is_tree_abandoned_ = false;
  end_lease();
  TreeMember::Hooks hooks{.make_run = std::bind_front(&Follower::make_run, this),
                          .tree_up = hooks_.tree_up,
                          .reporting_in = [this] { renew_lease(); }};
  return tree_.emplace(loop_, std::move(hooks)).wire_up();
}

// A broker that left before its dismissal could lose a run's last messages, which ZeroMQ may still
// hold. So a signal between runs ends nothing here.
int Follower::follow() {
  loop_.run_until([this] { return tree_is_up(); });
  int status = 0;
  while (true) {
    loop_.run_until([this] { return run_ || broker().may_exit() || is_tree_abandoned_; });
    if (!run_) break;
    status = finish_run();
  }
  end_lease();
  tree_.reset();
  return status;
}

void Follower::abandon_tree() {
  is_tree_abandoned_ = true;
  if (!tree_is_up()) return;
  // Each broker hears this from the root itself, so none has to wait for those below it.
  for (const int peer : broker().position().neighbours()) {
    broker().drop(peer, "the launcher has given up on it");
  }
}

LinkUser* Follower::make_run(std::string_view bytes) {
  // The root learns of it by losing this broker, which has no rank yet.
  if (is_going_down_)
    throw std::runtime_error(concat(broker().position().name(), " was told to end"));
  std::optional<Plan> plan = decode_plan(bytes, broker().position().tree.hosts);
  if (!plan) return nullptr;
  has_had_run_ = true;
  tree_.value().inquiries().open_desk(plan->listed_name);
  supervisor::Workplace workplace = hooks_.prepare(*plan);
  BranchRun& run = run_.emplace(loop_, broker(), std::move(plan->job), std::move(workplace));
  renew_lease();
  if (is_suspended_) run.supervisor().signalled(SIGTSTP, SignalRoute::front);
  if (pending_signal_) run.supervisor().signalled(*pending_signal_, SignalRoute::front);
  return &run;
}

int Follower::finish_run() {
  BranchRun& run = run_.value();
  loop_.run_until([&] { return run.is_over(); });
  const bool may_restart = run.job().spec.recovery.max_restarts > 0;
  const int status = run.finish(may_restart ? tree_.value().renew_port() : std::nullopt);
  broker().end_run();
  run_.reset();
  renew_lease();
  return status;
}

void Follower::renew_lease() {
  const Links& links = tree_.value().wire_up().links();
  if (hooks_.watchdog == nullptr || !links.position().options.may_regroup) return;
  const JobSpec* spec = run_ ? &run_->job().spec : nullptr;
  if (const auto left = lease_.renew(links, spec, io::monotonic_now())) {
    *left > Duration{} ? hooks_.watchdog->renew(*left) : hooks_.watchdog->disarm();
  }
  next_renewal_.start(links.heartbeat());
}

void Follower::end_lease() {
  next_renewal_.stop();
  lease_ = {};
  if (hooks_.watchdog != nullptr) hooks_.watchdog->disarm();
}

void Follower::signalled(int signal, SignalRoute route) {
  if (is_job_control(signal)) is_suspended_ = signal == SIGTSTP;
  if (!is_job_control(signal) && !is_going_down_) hooks_.signalled(signal);
  if (is_terminating(signal) && !has_had_run_) {
    throw StartError(signal_status_base + signal,
                     concat("received ", describe_signal(signal), " before the job began"));
  }
  // A run that is almost over may no longer pass the signal on.
  if (is_terminating(signal)) pending_signal_ = signal;
  if (run_) run_->supervisor().signalled(signal, route);
}

void Follower::child_exited() {
  if (run_) return run_->supervisor().reap();
  process::reap_children(hooks_.child_exited);
}

void Follower::front_lost() {
  is_going_down_ = true;
  if (run_) return run_->front_lost();
  if (!has_had_run_) throw std::runtime_error("killed before the job began");
}

// Only a root that can replace this host needs to tell the shutdown from any other signal.
void Follower::shutting_down() {
  if (tree_is_up() && !broker().position().options.may_regroup) return;
  if (!std::exchange(is_going_down_, true) && run_) run_->shutting_down();
}

}  // namespace upmi::broker
