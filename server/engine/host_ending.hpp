// One host's part in ending a job: from the root's first order to the host's summary.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/engine/idle_watch.hpp"
#include "server/engine/inquest.hpp"
#include "server/engine/signal_inbox.hpp"
#include "server/engine/stack_collector.hpp"

namespace upmi::engine {

// Plays the third table of ending.hpp. It owns the host's phase and the inquest. Each phase begins
// with an action for the supervisor, which answers through Engine::ending().
class HostEnding {
 public:
  HostEnding(const Job& job, Roster& roster, const Barriers& barriers, StackCollector& stacks,
             Outbox& outbox);

  // --- For the supervisor

  HostPhase phase() const { return phase_; }
  // Whether ranks are still started, and have not been asked to end.
  bool is_running() const { return phase_ < HostPhase::winding_down; }
  bool is_winding_down() const { return !is_running() && phase_ < HostPhase::inspecting; }
  bool in_grace() const { return phase_ == HostPhase::grace || phase_ == HostPhase::grace_alone; }
  // Whether nobody is to wait for core files or for filters.
  bool is_hurried() const {
    return phase_ == HostPhase::killing_at_once || phase_ == HostPhase::cleaning_up_at_once;
  }

  void idle(Respite respite) { idle_.note_idle(respite); }  // Answers AwaitBackground.
  // Answer Inspect. `core_signal` and `is_held` are as in rules::Finding.
  void found_dying(ProcessId id, std::optional<int> core_signal = {}, bool is_held = false);
  void found_exception(ProcessId id, const RecordedException& exception);
  void inspected() { move_on(HostEvent::inspected); }
  // Answer CleanUp. `lines` are as in Cause::stderr_tail.
  void found_tail(const RankId& rank, std::vector<std::string> lines) {
    inquest_.note_tail(rank, std::move(lines));
  }
  void cleaned_up(std::vector<std::string> remarks = {});
  // The ranks may be winding down with no limit, and whoever killed the front wants them gone.
  void front_killed() { move_on(HostEvent::front_killed); }

  // --- For the Engine

  void obey(const Order& order);
  void receive_signal(int signal, SignalRoute route);
  // Makes the moves that follow from the host's state, such as having no rank left. Returns whether
  // it did anything.
  bool settle();
  void advance();
  Time deadline() const;
  // Under --grace the survivors are served to the end, so that they can finalize.
  bool ignores_requests() const {
    return phase_ > HostPhase::inspecting && rules_.grace == Duration{};
  }
  Inquest& inquest() { return inquest_; }

 private:
  void move_on(HostEvent event);
  std::optional<Duration> time_in(HostPhase phase) const;
  void begin_phase(HostPhase before);
  void strike();
  void deliver(const SignalRanks& signal);

  Rules rules_;
  Roster& roster_;
  StackCollector& stacks_;
  Outbox& outbox_;
  HostPhase phase_ = HostPhase::running;
  Time phase_deadline_ = never;
  Inquest inquest_;
  SignalInbox signals_;
  IdleWatch idle_;
};

}  // namespace upmi::engine
