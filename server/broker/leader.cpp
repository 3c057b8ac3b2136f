#include "server/broker/leader.hpp"

#include <utility>

namespace upmi::broker {

Leader::Leader(io::Loop& loop, ReportFile& report, Hooks hooks)
    : loop_(loop), hooks_(std::move(hooks)), user_(loop, report, hooks_.user) {}

WireUp& Leader::new_tree() {
  // The root keeps its own plan, whose job has parts that do not travel.
  TreeMember::Hooks hooks{
      .make_run = [this](std::string_view /*plan*/) { return make_run(); },
      .all_reported = [this](const auto& machines) { plan_ = hooks_.plan(machines); },
      .tree_up = hooks_.tree_up,
      .find_service = [this] { return user_.inquiries(); }};
  return tree_.emplace(loop_, std::move(hooks)).wire_up();
}

void Leader::await_tree() {
  if (user_.wait_until([this] { return tree_.value().is_up(); })) return;
  const Cause stop = user_.stop_cause().value();
  throw StartError(stop.status, stop.text);
}

int Leader::lead(std::optional<recovery::Lineup> lineup) {
  int status = 0;
  if (plan_) {
    status =
        user_.run_attempts(*this, lineup ? std::move(*lineup) : recovery::Lineup::fixed(job()));
  }
  if (!tree_) return status;
  broker().dismiss();
  loop_.run_until([this] { return broker().may_exit(); });
  return status;
}

Verdict Leader::run(Job job) {
  run_plan_ = {std::move(job), plan_.value().login, user_.inquiries()->job_name()};
  broker().begin_run(encode_plan(run_plan_));
  Verdict verdict = run_.value().root().await_verdict();
  // The ranks have been passed the signal, and so have had their time to save their work.
  if (shutting_down_ && verdict.was_interrupted && !user_.stop_cause()) {
    const std::string& host = run_plan_.job.host_labels.at(*shutting_down_);
    verdict.cause = host_lost(*shutting_down_, host, "its host is shutting down");
    verdict.was_interrupted = false;
  }
  return verdict;
}

LinkUser* Leader::make_run() {
  return &run_.emplace(RootRun::Setup{loop_, broker(), user_, run_plan_.job,
                                      hooks_.user.child_exited,
                                      std::bind_front(&Leader::note_for_next_run, this)});
}

void Leader::note_for_next_run(const ForNextRun& note) {
  const auto is_branch = [&](int number) {
    return number > 0 && number < broker().position().tree.hosts;
  };
  const Overloaded by_kind{
      [&](const Shutdown& shutdown) {
        if (!is_branch(shutdown.broker)) return;
        lost_.push_back(shutdown.broker);
        shutting_down_ = shutdown.broker;
      },
      [&](const LostBroker& lost) {
        if (!is_branch(lost.broker)) return;
        lost_.push_back(lost.broker);
        hooks_.broker_lost(lost);
      },
      [&](const FreshPort& port) { plan_.value().job.rendezvous.port = port.number; },
  };
  std::visit(by_kind, note);
}

std::vector<int> Leader::end_run() {
  run_.value().root().await_end();
  broker().end_run();
  run_.reset();
  shutting_down_.reset();
  if (may_restart_run()) {
    if (const auto port = tree_.value().renew_port()) note_for_next_run(FreshPort{*port});
  }
  return std::exchange(lost_, {});
}

}  // namespace upmi::broker
