#include "server/engine/host_ending.hpp"

#include <algorithm>
#include <csignal>
#include <functional>

#include "server/engine/limits.hpp"

namespace upmi::engine {

HostEnding::HostEnding(const Job& job, Roster& roster, const Barriers& barriers,
                       StackCollector& stacks, Outbox& outbox)
    : rules_(job.spec.rules),
      roster_(roster),
      stacks_(stacks),
      outbox_(outbox),
      inquest_(roster, !job.spec.report_path.empty()),
      signals_(limits::signal_skew_for(rules_), std::bind_front(&HostEnding::deliver, this)),
      idle_(roster, barriers, outbox) {}

// --- Events

void HostEnding::obey(const Order& order) {
  // No Departure will tell of the ranks that are out of reach.
  if (order.event == HostEvent::go_alone || order.event == HostEvent::abandon ||
      order.trigger.kind == CauseKind::host_lost) {
    idle_.doom_all_barriers();
  }
  if (order.event == HostEvent::freeze && phase_ < HostPhase::inspecting) {
    inquest_.open(order.trigger);
  }
  if (order.accused) inquest_.note_accused(*order.accused);
  move_on(order.event);
  if (order.event != HostEvent::hurry) return;
  stacks_.hurry();
  outbox_.actions.emplace_back(Hurry{});
}

void HostEnding::receive_signal(int signal, SignalRoute route) {
  signals_.receive(signal, route, outbox_.now);
  if (is_terminating(signal)) move_on(HostEvent::interrupted);
}

void HostEnding::deliver(const SignalRanks& signal) {
  if (phase_ >= HostPhase::inspecting) return;
  outbox_.actions.emplace_back(signal);
  if (!is_terminating(signal.signal) || roster_.ending_signal != 0) return;
  roster_.ending_signal = signal.signal;
  // With no limit on the ranks' time, a doomed barrier would otherwise hold them for good.
  idle_.begin(Respite::after_signal, rules_.kill_after ? never : outbox_.now + default_kill_after);
}

void HostEnding::found_dying(ProcessId id, std::optional<int> core_signal, bool is_held) {
  if (phase_ == HostPhase::inspecting) inquest_.note_dying(id, core_signal, is_held);
}

void HostEnding::found_exception(ProcessId id, const RecordedException& exception) {
  if (phase_ == HostPhase::inspecting) inquest_.note_exception(id, exception);
}

void HostEnding::cleaned_up(std::vector<std::string> remarks) {
  inquest_.note_remarks(std::move(remarks));
  move_on(HostEvent::cleaned_up);
}

bool HostEnding::settle() {
  const HostPhase before = phase_;
  if (before == HostPhase::running) return false;
  if (idle_.check()) return true;
  if (signals_.has_own_sigterm()) move_on(HostEvent::got_sigterm);
  if (idle_.is_over()) move_on(HostEvent::idle);
  if (!stacks_.verdict_needs_ranks()) move_on(HostEvent::sampled);
  if (roster_.running == 0) move_on(HostEvent::no_rank_left);
  if (!stacks_.owes_verdict_a_report()) move_on(HostEvent::stacks_sent);
  return phase_ != before;
}

void HostEnding::advance() {
  signals_.advance(outbox_.now);
  if (outbox_.now >= phase_deadline_) move_on(HostEvent::out_of_time);
  if (outbox_.now >= inquest_.spares_until()) {
    inquest_.stop_sparing();
    strike();
  }
}

Time HostEnding::deadline() const {
  return std::min(
      {phase_deadline_, inquest_.spares_until(), signals_.deadline(), idle_.deadline()});
}

// --- The phases

void HostEnding::move_on(HostEvent event) {
  const HostPhase before = phase_;
  const bool was_in_grace = in_grace();
  phase_ = after(phase_, event);
  if (phase_ == before) return;
  // A grace that has begun keeps its deadline.
  if (was_in_grace && in_grace()) return;
  while (time_in(phase_) == Duration{}) phase_ = after(phase_, HostEvent::out_of_time);

  const std::optional<Duration> time = time_in(phase_);
  phase_deadline_ = time ? outbox_.now + *time : never;
  // An order to kill may come with no freeze before it, or before this host has answered one.
  if (before <= HostPhase::inspecting && phase_ > HostPhase::inspecting) {
    inquest_.freeze(outbox_.now);
  }
  if (was_in_grace) inquest_.note_grace_over();
  begin_phase(before);
}

// A phase that has no time is skipped.
std::optional<Duration> HostEnding::time_in(HostPhase phase) const {
  switch (phase) {
    case HostPhase::awaiting_sigterm:
    case HostPhase::awaiting_sigterm_alone:
      // The root is the launcher, so it has no signal to wait for.
      return roster_.host == 0 ? Duration{} : limits::signal_skew_for(rules_);
    case HostPhase::winding_down_alone:
      return rules_.time_after_sigterm();
    case HostPhase::grace:
    case HostPhase::grace_alone:
      return rules_.grace;
    default:
      return std::nullopt;
  }
}

void HostEnding::begin_phase(HostPhase before) {
  switch (phase_) {
    case HostPhase::draining:
      return idle_.begin(Respite::after_success, outbox_.now);
    case HostPhase::saving:
      return idle_.begin(Respite::after_signal, outbox_.now);
    case HostPhase::inspecting:
      outbox_.actions.emplace_back(Inspect{});
      return;
    case HostPhase::frozen:
      outbox_.up.emplace_back(Frozen{});
      return;
    // A host stays for all of the grace, since the barriers of other hosts need its Departures.
    case HostPhase::grace:
    case HostPhase::grace_alone:
      roster_.ending_signal = SIGTERM;
      idle_.begin(Respite::grace);
      [[fallthrough]];
    case HostPhase::killing:
    case HostPhase::killing_at_once:
      if (before < HostPhase::grace) inquest_.begin_sparing(outbox_.now);
      return strike();
    case HostPhase::cleaning_up:
    case HostPhase::cleaning_up_at_once:
      inquest_.stop_sparing();
      // Only a job that has succeeded may leave daemons behind.
      if (before == HostPhase::finishing) {
        outbox_.actions.emplace_back(CleanUp{});
      } else if (before != HostPhase::cleaning_up) {
        outbox_.actions.emplace_back(CleanUp{.kill_strays = true, .suspects = inquest_.suspects()});
      }
      return;
    case HostPhase::done:
      outbox_.up.emplace_back(inquest_.summarize());
      return;
    default:
      return;
  }
}

// Sends SIGTERM or SIGKILL to the ranks, except those that the inquest spares for now.
void HostEnding::strike() {
  std::vector<ProcessId> spared = inquest_.spared();
  Terminate struck = inquest_.note_killed(spared, in_grace());
  if (in_grace()) {
    outbox_.actions.emplace_back(std::move(struck));
  } else {
    outbox_.actions.emplace_back(Kill{std::move(spared)});
  }
}

}  // namespace upmi::engine
