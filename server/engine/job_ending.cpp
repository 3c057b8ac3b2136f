#include "server/engine/job_ending.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {

// --- What the hosts report

void JobEnding::hear(const Fault& fault) {
  const Cause& cause = fault.cause;
  const Policy policy{rules_.keep_going, phase_ == JobPhase::running && signals_.warned_at()};
  const auto end_by = [&](JobEvent event) {
    if (phase_ > JobPhase::draining) evidence_.note_while_ending(cause);
    move_on(event, cause);
  };
  if (fault.fact == Fact::inner_job_ended) evidence_.inner_verdict = cause;
  if (fault.fact == Fact::host_lost) {
    evidence_.any_host_lost = true;
    limit_winding_down();
  }

  switch (reaction_to(fault.fact, policy)) {
    case Reaction::announce:
      outbox_.actions.emplace_back(Notice{cause.text});
      return;
    case Reaction::outlive:
      return outlive(fault);
    case Reaction::tolerate:
      return tolerate(cause);
    case Reaction::wind_down:
      return move_on(JobEvent::wind_down, cause);
    case Reaction::end:
      return end_by(JobEvent::end);
    case Reaction::explain:
      return end_by(JobEvent::explain);
    case Reaction::abandon:
      return end_by(JobEvent::abandon);
  }
}

// The survivors may abort before the dead rank is reaped, so a death gets its notice in any phase.
void JobEnding::outlive(const Fault& death) {
  evidence_.outlive(death);
  if (!rules_.notice_after) return;
  const bool goes_on = phase_ == JobPhase::running;
  outbox_.actions.emplace_back(
      Notice{concat(death.cause.text, goes_on ? "; the job goes on without it (--with-ft)" : "")});
}

void JobEnding::tolerate(const Cause& failure) {
  if (phase_ == JobPhase::running) {
    evidence_.tolerate(failure);
    survivors_.outlive(failure);
  } else if (phase_ == JobPhase::winding_down) {
    if (!evidence_.answer_to_signal && failure.status != 0) evidence_.answer_to_signal = failure;
    const bool crashed = is_crash_signal(failure.status - signal_status_base);
    if (failure.kind == CauseKind::aborted || (failure.kind == CauseKind::failed && crashed))
      limit_winding_down();
  }
}

void JobEnding::hear(const Signalled& signalled) {
  if (const std::optional<JobEvent> event = signals_.hear(signalled, ranks_go_on())) {
    move_on(*event, {CauseKind::interrupted, signal_status_base + signalled.signal,
                     concat("received ", describe_signal(signalled.signal),
                            " and passed it on to the ranks")});
  }
}

void JobEnding::all_ranks_exited() {
  // After a signal the hosts send Idle, since programs may outlive the ranks that started them.
  if (evidence_.trigger.kind == CauseKind::interrupted) return;
  const bool succeeded = phase_ <= JobPhase::draining && !evidence_.quiet_failure();
  evidence_.ranks_succeeded |= succeeded;
  move_on(succeeded ? JobEvent::all_succeeded : JobEvent::all_exited);
}

void JobEnding::hear(const Idle& idle) {
  const Respite current = phase_ == JobPhase::draining ? Respite::after_success
                          : phase_ == JobPhase::grace  ? Respite::grace
                                                       : Respite::after_signal;
  // An Idle for an earlier respite may have crossed the order that ended that respite.
  if (idle.respite == current) move_on(JobEvent::all_idle);
}

void JobEnding::hear(const Frozen& /*frozen*/) {
  evidence_.all_hosts_froze = true;
  move_on(JobEvent::all_frozen);
}

void JobEnding::hear(Summary summary) {
  Verdict verdict{rules::blame(evidence_, rules::likeliest(summary)),
                  std::move(summary.remarks),
                  std::move(summary.absent),
                  std::move(summary.killed),
                  std::move(summary.ranks),
                  std::move(evidence_.where),
                  signals_.was_interrupted(),
                  may_answer_warning(),
                  evidence_.ranks_succeeded};
  // That status promises that nothing was started, so that a script may safely try again.
  Cause& cause = verdict.cause;
  if (cause.kind == CauseKind::not_started && cause.status == usage_status && summary.any_started) {
    cause.status = 1;
  }
  for (RankTail& tail : summary.tails) {
    if (is_failure_of_rank(cause.kind) && cause.rank == tail.rank)
      cause.stderr_tail = std::move(tail.lines);
  }
  for (std::string& line : rules::other_causes(evidence_, cause)) {
    verdict.remarks.push_back(std::move(line));
  }
  move_on(JobEvent::all_done);
  outbox_.actions.emplace_back(Conclude{std::move(verdict)});
}

// --- The phases

void JobEnding::move_on(JobEvent event, const Cause& cause) {
  const JobPhase before = phase_;
  phase_ = after(phase_, event);
  if (phase_ == before) return;
  if (before == JobPhase::running) ran_until_ = outbox_.now;
  if (before <= JobPhase::draining) evidence_.trigger = cause;
  if (phase_ == JobPhase::grace && (rules_.grace == Duration{} || was_terminated())) {
    phase_ = after(phase_, JobEvent::out_of_time);
  }

  const std::optional<Duration> time = time_in(phase_);
  phase_deadline_ = time ? outbox_.now + *time : never;
  next_finalizer_query_ = never;
  queries_.stop_announcing();
  begin_phase();
}

std::optional<Duration> JobEnding::time_in(JobPhase phase) const {
  switch (phase) {
    case JobPhase::draining:
      return rules_.exit_timeout;
    case JobPhase::winding_down:
      return time_to_wind_down();
    case JobPhase::sampling:
      return limits::freeze_wait + limits::sampling_wait;
    case JobPhase::freezing:
      return limits::freeze_wait;
    case JobPhase::finishing:
      if (!rules_.timeout) return std::nullopt;
      return std::max(*rules_.timeout - outbox_.now, Duration{1});
    default:
      return std::nullopt;
  }
}

void JobEnding::begin_phase() {
  const bool rank_at_fault = rules::concerns_a_rank(evidence_.trigger);
  switch (phase_) {
    case JobPhase::running:
    case JobPhase::concluded:
      return;
    case JobPhase::draining:
      return order(HostEvent::drain);
    case JobPhase::winding_down:
      signals_.set_suspended(false);
      if (rank_at_fault) order(HostEvent::let_save);
      return;
    case JobPhase::sampling:
      if (queries_.possible()) {
        queries_.begin({.for_verdict = true},
                       [this](StackReport report) { evidence_.where = std::move(report.where); });
      }
      [[fallthrough]];
    case JobPhase::freezing:
      outbox_.down.emplace_back(Order{HostEvent::freeze, evidence_.trigger});
      return;
    case JobPhase::grace:
      if (rank_at_fault && queries_.possible()) {
        next_finalizer_query_ = outbox_.now + limits::finalizer_query_pause;
      }
      return order(HostEvent::terminate);
    case JobPhase::killing:
      return order(HostEvent::kill);
    case JobPhase::abandoning:
      return order(HostEvent::abandon);
    case JobPhase::finishing:
      return order(HostEvent::finish);
    case JobPhase::leaving:
      return order(HostEvent::leave);
    case JobPhase::hurrying:
      return order(HostEvent::hurry);
  }
}

void JobEnding::order(HostEvent event) {
  const Cause so_far = rules::blame(evidence_, std::nullopt);
  outbox_.down.emplace_back(Order{
      .event = event, .accused = is_failure_of_rank(so_far.kind) ? so_far.rank : std::nullopt});
}

// --- Time

void JobEnding::advance() {
  if (signals_.take_due_explanation()) explain_wait();
  if (outbox_.now >= next_finalizer_query_) look_for_finalizers();
  if (phase_ == JobPhase::running && survivors_.advance()) {
    Cause first = evidence_.tolerated.value_or(Cause{});
    append(first.text, ", and the others had not exited ", format_duration(survivors_.limit()),
           " later (--exit-timeout)");
    return hear(Fault{Fact::ranks_stuck, std::move(first)});
  }
  if (outbox_.now < phase_deadline_) return;
  const std::optional<Duration> limit = time_to_exit();
  if (evidence_.trigger.kind == CauseKind::interrupted && limit) {
    append(evidence_.trigger.text, ", which had ", format_duration(*limit), " to exit (",
           limit == rules_.kill_after ? "--kill-after" : "--grace", ')');
  }
  move_on(JobEvent::out_of_time);
}

Time JobEnding::deadline() const {
  if (phase_ == JobPhase::running) return survivors_.deadline();
  return std::min({phase_deadline_, signals_.deadline(), next_finalizer_query_});
}

// A SIGTERM that was passed on serves as the SIGTERM of --grace, since a second one would disturb
// the ranks' handlers.
bool JobEnding::was_terminated() const {
  const Cause& trigger = evidence_.trigger;
  return trigger.kind == CauseKind::interrupted && trigger.status == signal_status_base + SIGTERM;
}

// A program may also take such a signal as a request for a checkpoint, and then run on for days.
bool JobEnding::may_answer_warning() const {
  const std::optional<Time> warned_at = signals_.warned_at();
  return warned_at && ran_until_ - *warned_at <= limits::saving_after_warning;
}

std::optional<Duration> JobEnding::time_to_exit() const {
  return was_terminated() ? rules_.time_after_sigterm() : rules_.kill_after;
}

std::optional<Duration> JobEnding::time_to_wind_down() const {
  if (evidence_.trigger.kind == CauseKind::own_verdict) return limits::inner_job_wait;
  if (const std::optional<Duration> time = time_to_exit()) return time;
  // In a scheduler's job, the scheduler limits the time after its own signal.
  Time end = rules_.timeout.value_or(never);
  if (evidence_.trigger.kind != CauseKind::interrupted) {
    end = std::min(end, signals_.warned_at().value_or(outbox_.now) + limits::saving_after_warning);
  }
  if (end == never) return std::nullopt;
  return std::max<Duration>(end - outbox_.now, default_kill_after);
}

// A rank or a host has dropped out. The other ranks may be saving their work, or may be waiting for
// it inside MPI. So they keep the time that they would have outside a scheduler's job, and no more.
void JobEnding::limit_winding_down() {
  if (phase_ != JobPhase::winding_down || rules_.kill_after) return;
  phase_deadline_ =
      std::min(phase_deadline_, outbox_.now + std::max<Duration>(default_kill_after, rules_.grace));
}

void JobEnding::explain_wait() {
  const std::optional<Duration> limit = time_to_exit();
  std::string text =
      phase_ == JobPhase::winding_down
          ? concat("waiting ", limit ? concat("up to ", format_duration(*limit), ' ') : "",
                   "for the ranks to exit; press Ctrl-C again to kill them")
          : concat("the job is ending, and waits for ",
                   rules_.grace > Duration{} ? "--grace, " : "",
                   "core files or output; press Ctrl-C again to end it now");
  outbox_.actions.emplace_back(Notice{std::move(text)});
}

// Ends the grace once all survivors are in MPI_Finalize. Intel MPI waits there for the failed rank
// in shared memory, and not in a barrier, so only the stacks show it.
void JobEnding::look_for_finalizers() {
  next_finalizer_query_ = never;
  queries_.begin({.passive = true}, [this](const StackReport& report) {
    const auto finalizes = [](const Place& place) {
      return place.activity == Activity::waiting && place.call == "MPI_Finalize";
    };
    const auto is_done = [&](const Place& place) {
      return place.activity == Activity::exited || finalizes(place);
    };
    // A program that has outlived its wrapper, and speaks no PMI, also shows as exited.
    const std::vector<Place>& places = report.where.places;
    if (std::ranges::any_of(places, finalizes) && std::ranges::all_of(places, is_done)) {
      move_on(JobEvent::all_idle);
    } else if (phase_ == JobPhase::grace) {
      next_finalizer_query_ = outbox_.now + limits::finalizer_query_pause;
    }
  });
}

}  // namespace upmi::engine
