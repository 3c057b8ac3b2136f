#include "t/sim/runs/host_run.hpp"

#include <csignal>
#include <stdexcept>
#include <utility>

namespace upmi::sim {

using namespace std::chrono_literals;
using engine::Engine;

HostRun::HostRun(Process& process, Random& random, broker::Broker& broker, Job job, Stage& stage,
                 const Timeline& timeline)
    : process_(process),
      random_(random),
      broker_(broker),
      job_(std::move(job)),
      stage_(stage),
      timeline_(timeline),
      began_(timeline.now()),
      engine_(job_, {broker.position().tree, broker.position().self, broker.position().host}),
      children_(broker, job_.spec.rules,
                {.tell_engine = [this](const auto& news) { tell(news); },
                 .sink = [this]() -> output::Sink& { return *this; }}) {
  after({}, [this] {
    const int ranks = job_.placement.count_on(broker_.position().self);
    for (int id = 0; id < ranks && engine_.ending().is_running(); ++id) start_rank(id);
  });
}

void HostRun::receive(int peer, std::string_view bytes) {
  if (!broker_.position().is_parent(peer)) return children_.receive(peer, bytes);
  tell([&](Engine& engine) {
    engine.from_parent(std::get<engine::Down>(broker::decode_downward(bytes).value()));
  });
}

void HostRun::lose(int peer, const broker::Loss& loss) {
  if (!broker_.position().is_parent(peer)) return children_.lose(peer, loss);
  tell([](Engine& engine) { engine.lose_parent(); });
}

void HostRun::tell(const broker::Children::News& news) {
  const engine::Time now = timeline_.now() - began_;
  engine_.advance(now);
  news(engine_);
  while (auto action = engine_.next()) carry_out(std::move(*action));
  const std::optional<engine::Time> due = engine_.deadline();
  if (std::exchange(alarm_, due) != due && due) after(*due - now, [] {});
}

// `action` may speak to the engine. It is dropped if the run has been thrown away by then.
void HostRun::after(Duration delay, Action action) {
  process_.turn_after(delay, [this, run = std::weak_ptr(lifetime_), action = std::move(action)] {
    if (!run.expired()) tell([&](Engine& /*engine*/) { action(); });
  });
}

void HostRun::carry_out(engine::Action action) {
  const Overloaded by_kind{
      [&](engine::Reply& reply) { hear_reply(reply); },
      [&](engine::AwaitBackground& order) { engine_.ending().idle(order.respite); },
      [&](engine::Inspect&) { engine_.ending().inspected(); },
      [&](engine::Kill&) {
        for (int id = 0; id < job_.placement.count_on(broker_.position().self); ++id) {
          after(random_.up_to(2ms), [this, id] { end_rank(id, {.signal = SIGKILL}); });
        }
      },
      [&](engine::CleanUp&) { engine_.ending().cleaned_up(); },
      [&](engine::Notice& notice) { say(notice.text); },
      [&](engine::ToChildren& down) { children_.send(std::move(down)); },
      [&](engine::ToParent& up) {
        const bool is_last = std::holds_alternative<engine::Summary>(up.message);
        send_up(std::move(up.message));
        if (!is_last) return;
        // This would end any run that took it for its own.
        send_up(engine::Fault{engine::Fact::rank_aborted, {CauseKind::aborted, 9, "late news"}});
        send_up(broker::Done{});
        over_ = true;
      },
      [&](engine::Conclude& end) {
        stage_.verdict = std::move(end.verdict);
        over_ = true;
      },
      [](auto& /*nothing that these ranks cause*/) {},
  };
  std::visit(by_kind, action);
}

void HostRun::send_up(const broker::Upward& message) {
  broker_.send(broker_.position().parent(), broker::encode_upward(message));
}

void HostRun::start_rank(engine::ProcessId id) {
  engine_.started(id, 100 + id);
  after(random_.up_to(10ms), [this, id] {
    if (engine_.process(id).exit) return;
    if (engine_.process(id).id.rank == stage_.culprit) return end_rank(id, {culprit_status});
    ++stage_.ranks_entered;
    engine_.receive(id, "cmd=init pmi_version=1 pmi_subversion=1\ncmd=barrier_in\n");
  });
}

void HostRun::hear_reply(const engine::Reply& reply) {
  if (reply.bytes.find("cmd=barrier_out") == std::string::npos) return;
  if (stage_.ranks_entered < job_.placement.size)
    throw std::runtime_error("a barrier opened early");
  ++stage_.ranks_released;
  after(random_.up_to(2ms), [this, id = reply.process] {
    engine_.receive(id, "cmd=finalize\n");
    end_rank(id, {});
  });
}

void HostRun::end_rank(engine::ProcessId id, const Exit& exit) {
  const engine::Process& rank = engine_.process(id);
  if (rank.started && !rank.exit) engine_.exited(id, exit);
}

}  // namespace upmi::sim
