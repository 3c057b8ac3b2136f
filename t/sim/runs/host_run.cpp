#include "t/sim/runs/host_run.hpp"

#include <chrono>
#include <csignal>
#include <utility>

#include "libupmi/base/overloaded.hpp"

namespace upmi::sim {

using namespace std::chrono_literals;
using engine::Engine;
using engine::ProcessId;

HostRun::HostRun(Stage& stage, Member& member, Job job, TakeNote take_note)
    : stage_(stage),
      member_(member),
      broker_(member.broker.value()),
      job_(std::move(job)),
      host_(broker_.position().host),
      ranks_(job_.placement.ranks_on(broker_.position().self)),
      epoch_(stage.timeline.now() - job_.elapsed),
      engine_(job_, {broker_.position().tree, broker_.position().self, host_}),
      children_(
          broker_, job_.spec.rules,
          {.tell_engine = [this](const auto& news) { tell(news); },
           .has_had_ranks = [this](int child) { return engine_.has_had_ranks(child); },
           .sink = [this]() -> output::Sink& { return *this; },
           .note_for_next_run = [this, take = std::move(take_note)](
                                    const auto& note) { take ? take(note) : send_up(note); }}) {
  for (const HostPlan& plan : stage.scenario.hosts) {
    if (plan.host.name == host_) host_plan_ = &plan;
  }
  after({}, [this] {
    for (ProcessId id = 0; id < std::ssize(ranks_) && engine_.ending().is_running(); ++id) {
      engine_.started(id, 100 + id);
      living_.insert(id);
      is_health_check() ? start_check(id) : start_rank(id);
    }
  });
}

void HostRun::receive(int peer, std::string_view bytes) {
  if (!broker_.position().is_parent(peer)) return children_.receive(peer, bytes);
  tell([&](Engine& engine) {
    engine.from_parent(std::get<engine::Down>(broker::decode_downward(bytes).value()));
  });
}

void HostRun::lose(int peer, const broker::Loss& loss) {
  stage_.timeline.trace(host_, " loses ", broker_.links().host_of(peer), ": ", loss.why);
  if (!broker_.position().is_parent(peer)) return children_.lose(peer, loss);
  tell([](Engine& engine) { engine.lose_parent(); });
}

void HostRun::signalled(int signal) {
  tell([&](Engine& engine) { engine.signalled(signal, SignalRoute::front); });
}

// A success holds only once all output has come.
std::optional<Verdict> HostRun::verdict() const {
  if (!verdict_ || verdict_->cause.kind != CauseKind::none) return verdict_;
  if (!is_over()) return std::nullopt;
  Verdict verdict = *verdict_;
  verdict.cause = children_.output_loss().value_or(Cause{});
  return verdict;
}

bool HostRun::is_over() const {
  return engine_.ending().phase() == engine::HostPhase::done && children_.are_done();
}

void HostRun::finish() {
  insist(living_.empty(), "a rank outlived its run on ", host_);
  is_finished_ = true;
  if (!broker_.position().is_root()) {
    send_up(broker::Done{children_.output_loss()});
    // This would end any run that took it for its own.
    send_up(
        engine::Fault{engine::Fact::rank_aborted, {CauseKind::aborted, 9, std::string(late_news)}});
  }
  broker_.end_run();
}

// --- The engine

void HostRun::tell(const broker::Children::News& news) {
  const engine::Time now = stage_.timeline.now() - epoch_;
  engine_.advance(now);
  news(engine_);
  while (auto action = engine_.next()) carry_out(std::move(*action));
  const std::optional<engine::Time> due = engine_.deadline();
  if (std::exchange(alarm_, due) != due && due) after(std::max(*due - now, Duration{}), [] {});
}

// `action` runs in the broker, and may speak to the engine.
void HostRun::after(Duration delay, Action action) {
  member_.turn_after(delay, [this, action = std::move(action)] {
    if (!is_finished_) tell([&](Engine& /*engine*/) { action(); });
  });
}

void HostRun::carry_out(engine::Action action) {
  const Overloaded by_kind{
      [&](engine::Reply& reply) { hear_reply(reply); },
      [&](engine::AwaitBackground& order) { engine_.ending().idle(order.respite); },
      [&](engine::Inspect&) { engine_.ending().inspected(); },
      [&](engine::SignalRanks&) {
        for (const ProcessId id : living_) terminate(id);
      },
      [&](engine::Terminate& order) {
        for (const ProcessId id : order.others) terminate(id);
      },
      [&](engine::Kill&) {
        for (const ProcessId id : living_) {
          die_after(id, stage_.timeline.random.up_to(20ms), {.signal = SIGKILL});
        }
      },
      [&](engine::CleanUp&) { engine_.ending().cleaned_up(); },
      [&](engine::Notice& notice) { say(notice.text); },
      [&](engine::ToChildren& down) {
        const auto* order = std::get_if<engine::Order>(&down.message);
        if (broker_.position().is_root() && order != nullptr && order->limits_wait()) {
          stage_.oracle.kill_ordered();
        }
        children_.send(std::move(down));
      },
      [&](engine::ToParent& up) { send_up(std::move(up.message)); },
      [&](engine::Conclude& end) { verdict_ = std::move(end.verdict); },
      [](auto& /*nothing that these ranks cause*/) {},
  };
  std::visit(by_kind, action);
}

void HostRun::send_up(const broker::Upward& message) {
  broker_.send(broker_.position().parent(), broker::encode_upward(message));
}

// --- The ranks

void HostRun::start_check(ProcessId id) {
  const std::optional<int> from = host_plan_->unhealthy_from;
  const bool passes = !from || job_.restart_count < *from;
  if (!passes) stage_.oracle.check_ended(host_, false);
  if (!passes && host_plan_->check_hangs) return;
  in_rank_after(id, stage_.timeline.random.up_to(20ms), [this, id, passes] {
    if (passes) stage_.oracle.check_ended(host_, true);
    die(id, {passes ? 0 : 1});
  });
}

void HostRun::start_rank(ProcessId id) {
  const int attempt = job_.restart_count;
  stage_.timeline.trace("rank ", ranks_[id], " of attempt ", attempt, " starts on ", host_);
  stage_.oracle.rank_started(attempt, ranks_[id], host_);
  const auto fail_after = [&](Duration delay, Exit exit) {
    in_rank_after(id, delay, [this, attempt, id, exit] {
      stage_.oracle.rank_failed(attempt, ranks_[id], exit);
      die(id, exit);
    });
  };
  const AttemptPlan& plan = stage_.scenario.attempts.at(attempt);
  if (host_plan_->fails_ranks) return fail_after(1ms, {bad_host_status});
  if (plan.culprit == ranks_[id]) {
    if (plan.exit) fail_after(plan.fails_after, *plan.exit);
    return;
  }
  in_rank_after(id, plan.work + stage_.timeline.random.up_to(10ms), [this, attempt, id] {
    stage_.oracle.rank_entered_barrier(attempt);
    after({}, [this, id] {
      engine_.receive(id, "cmd=init pmi_version=1 pmi_subversion=1\ncmd=barrier_in\n");
    });
  });
}

void HostRun::hear_reply(const engine::Reply& reply) {
  if (reply.bytes.find("cmd=barrier_out") == std::string::npos) return;
  stage_.oracle.rank_left_barrier(job_.restart_count);
  in_rank_after(reply.process, stage_.timeline.random.up_to(2ms), [this, id = reply.process] {
    after({}, [this, id] { engine_.receive(id, "cmd=finalize\n"); });
    die(id, {});
  });
}

// `action` runs in the rank, if that is still alive.
void HostRun::in_rank_after(ProcessId id, Duration delay, Action action) {
  stage_.timeline.after(delay, [this, id, action = std::move(action)] {
    if (living_.contains(id)) action();
  });
}

void HostRun::terminate(ProcessId id) {
  if (stage_.scenario.ranks_ignore_sigterm) return;
  die_after(id, stage_.timeline.random.up_to(500ms), {.signal = SIGTERM});
}

void HostRun::die_after(ProcessId id, Duration delay, Exit exit) {
  in_rank_after(id, delay, [this, id, exit] { die(id, exit); });
}

void HostRun::die(ProcessId id, const Exit& exit) {
  living_.erase(id);
  stage_.timeline.trace(is_health_check() ? "check " : "rank ", ranks_[id], " on ", host_, ' ',
                        describe(exit));
  if (!is_health_check()) stage_.oracle.rank_died(job_.restart_count, ranks_[id]);
  after({}, [this, id, exit] { engine_.exited(id, exit); });
}

void HostRun::kill_ranks() {
  while (!living_.empty()) die(*living_.begin(), {.signal = SIGKILL});
}

}  // namespace upmi::sim
