#include "server/engine/judge.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {

void Judge::hear(Up message) {
  std::visit([this](auto& each) { on(each); }, message);
  standstill_.set_possible(!requests_.empty() || barriers_.any_partial(), barriers_.any_crossed());
}

std::optional<std::uint32_t> Judge::ask_where(View view) {
  if (!ranks_may_go_on() || !looks_.possible()) return std::nullopt;
  return looks_.begin({.view = std::move(view)}, [this](Sighting sighting) {
    outbox_.actions.emplace_back(Tell{sighting.serial, std::move(sighting.where)});
  });
}

void Judge::on(const Waiting& waiting) {
  if (serves_barriers()) barriers_.hear(waiting, spawns_.forgotten_member_of(waiting.barrier));
}

void Judge::on(Arrived& arrived) {
  if (serves_barriers()) barriers_.hear(arrived);
}

void Judge::on(const Departure& departure) {
  if (serves_barriers()) barriers_.hear(departure);
}

void Judge::on(Request& request) {
  auto* spawn = std::get_if<Spawn>(&request.question);
  if (spawn == nullptr) return requests_.serve(request);
  if (phase_ == JudgePhase::running) return spawns_.spawn(request, std::move(*spawn), barriers_);
  if (ranks_may_go_on()) spawns_.refuse(request, "the job is ending");
}

void Judge::on(const Fault& fault) {
  const Cause& cause = fault.cause;
  if (cause.kind == CauseKind::own_verdict) {
    evidence_.inner_verdict = cause;
    move_on(JudgeEvent::leader_left, cause);
  } else if (fault.ends_job && warned_at_ && phase_ == JudgePhase::running &&
             rules::may_answer_warning(cause)) {
    move_on(JudgeEvent::leader_left, cause);
  } else if (fault.ends_job) {
    if (phase_ > JudgePhase::draining) evidence_.note_while_ending(cause, all_frozen_);
    const bool ours = cause.kind == CauseKind::launcher_failed && !fault.is_lost_output;
    if (ours && phase_ == JudgePhase::ending) outbox_.down.emplace_back(Hurry{});
    launcher_failed_ |= ours;
    if (cause.kind == CauseKind::host_lost) limit_winding_down();
    move_on(ours ? JudgeEvent::launcher_failed : JudgeEvent::fault, cause);
  } else if (phase_ == JudgePhase::running) {
    evidence_.tolerate(cause);
    survivors_.outlive(cause);
  } else if (phase_ == JudgePhase::winding_down) {
    note_answer_to_signal(cause);
  }
}

// A rank has failed or aborted after it got the signal that ends the job.
void Judge::note_answer_to_signal(const Cause& answer) {
  if (!evidence_.answer_to_signal && answer.status != 0) evidence_.answer_to_signal = answer;
  const bool crashed = is_crash_signal(answer.status - signal_status_base);
  if (answer.kind == CauseKind::aborted || crashed) limit_winding_down();
}

// The other ranks may be saving their work, or waiting inside MPI for a rank that will never come.
// So they keep the time that they would have outside a scheduler's job, and no more.
void Judge::limit_winding_down() {
  if (phase_ != JudgePhase::winding_down || rules_.kill_after) return;
  phase_deadline_ =
      std::min(phase_deadline_, outbox_.now + std::max<Duration>(default_kill_after, rules_.grace));
}

// A spawn may be on its way there.
void Judge::on(const SpareLost& lost) {
  if (lost.host <= 0 || lost.host >= tree_.hosts) return;
  bool in_use = false;
  tree_.walk(lost.host, [&](int host) { in_use |= spawns_.close_host(host); });
  if (in_use) return on(Fault{lost.cause});
  outbox_.actions.emplace_back(Notice{lost.cause.text + "; it had no rank, so the job goes on"});
}

void Judge::set_suspended(bool suspended) {
  if (suspended_ == suspended) return;
  suspended_ = suspended;
  outbox_.down.emplace_back(Forward{suspended ? SIGTSTP : SIGCONT});
}

void Judge::on(const Signalled& signalled) {
  const int signal = signalled.signal;
  if (is_job_control(signal)) {
    if (ranks_may_go_on()) set_suspended(signal == SIGTSTP);
    return;
  }
  if (!signals_.is_new(signal, signalled.source, outbox_.now)) return;
  if (is_keyboard_signal(signal) && first_ctrl_c_at_) {
    if (outbox_.now - *first_ctrl_c_at_ < limits::keyboard_echo) return;
    explain_wait_at_ = never;
    move_on(JudgeEvent::insisted);
    outbox_.down.emplace_back(Hurry{});
    return;
  }
  if (is_keyboard_signal(signal)) {
    first_ctrl_c_at_ = outbox_.now;
    explain_wait_at_ = outbox_.now + limits::announcement_delay;
  }
  if (!is_terminating(signal)) warned_at_ = outbox_.now;
  if (ranks_may_go_on()) outbox_.down.emplace_back(Forward{signal});
  if (!is_terminating(signal)) return;
  move_on(JudgeEvent::interrupted,
          {CauseKind::interrupted, signal_status_base + signal,
           concat("received ", describe_signal(signal), " and passed it on to the ranks")});
}

// For a user who has pressed Ctrl-C once, and has not got the prompt back.
void Judge::explain_wait() {
  explain_wait_at_ = never;
  const std::optional<Duration> limit = time_to_exit();
  std::string text =
      phase_ == JudgePhase::winding_down
          ? concat("waiting ", limit ? concat("up to ", format_duration(*limit), ' ') : "",
                   "for the ranks to exit; press Ctrl-C again to kill them")
          : concat("the job is ending, and waits for ",
                   rules_.grace > Duration{} ? "--grace, " : "",
                   "core files or output; press Ctrl-C again to end it now");
  outbox_.actions.emplace_back(Notice{std::move(text)});
}

void Judge::on(const Absent& absent) {
  if (phase_ == JudgePhase::running) end_for(barriers_.hear(absent));
}

void Judge::on(Headcount& count) {
  const bool timers_run =
      barriers_.any_ends_soon() || requests_.any_ends_soon() || spawns_.any_launching();
  if (phase_ == JudgePhase::running) end_for(standstill_.hear(std::move(count), timers_run));
}

void Judge::end_for(std::optional<Cause> cause) {
  if (cause) move_on(JudgeEvent::fault, std::move(*cause));
}

void Judge::on(const AllExited& all_exited) {
  spawns_.hear(all_exited);
  requests_.namespace_finished(all_exited.nspace);
  // After a signal the hosts send Idle, since programs may outlive the ranks that started them.
  if (!spawns_.any_running() && evidence_.trigger.kind != CauseKind::interrupted) {
    const bool succeeded = phase_ <= JudgePhase::draining && !evidence_.tolerated;
    move_on(succeeded ? JudgeEvent::succeeded : JudgeEvent::all_idle);
  }
  if (phase_ == JudgePhase::running) spawns_.forget_some(barriers_);
}

void Judge::on(const Idle& idle) {
  if (idle.respite == Respite::grace) {
    outbox_.down.emplace_back(End{.kill = true});
  } else if (idle.respite == Respite::after_signal || phase_ == JudgePhase::draining) {
    move_on(JudgeEvent::all_idle);
  }
}

void Judge::on(const Frozen& /*frozen*/) {
  all_frozen_ = true;
  move_on(JudgeEvent::all_frozen);
}

// Makes the move that ending.hpp lists for `event`, and does what the new phase begins with.
void Judge::move_on(JudgeEvent event, Cause cause) {
  const JudgePhase before = phase_;
  phase_ = after(phase_, event);
  if (phase_ == before) return;
  if (before <= JudgePhase::draining) evidence_.trigger = std::move(cause);
  looks_.stop_announcing();

  const auto allow = [&](std::optional<Duration> time) {
    phase_deadline_ = time ? outbox_.now + *time : never;
  };
  if (phase_ == JudgePhase::draining) {
    allow(rules_.exit_timeout);
    outbox_.down.emplace_back(Drain{});
  } else if (phase_ == JudgePhase::winding_down) {
    set_suspended(false);
    allow(time_to_wind_down());
    if (rules::concerns_a_rank(evidence_.trigger))
      outbox_.down.emplace_back(Drain{Respite::after_signal});
  } else if (phase_ == JudgePhase::freezing) {
    allow(limits::freeze_wait);
    if (is_time_limit(evidence_.trigger.kind) && looks_.possible()) look_before_kill();
    outbox_.down.emplace_back(Freeze{evidence_.trigger});
  } else {
    allow(std::nullopt);
    const bool wants_grace = event != JudgeEvent::insisted && event != JudgeEvent::all_idle &&
                             !launcher_failed_ && !was_terminated();
    if (wants_grace && rules_.grace > Duration{} && looks_.possible() &&
        rules::concerns_a_rank(evidence_.trigger)) {
      look_for_finalizers_at_ = outbox_.now + limits::finalizer_look_pause;
    }
    // Only a job that succeeded may leave daemons behind.
    outbox_.down.emplace_back(End{.kill = before != JudgePhase::draining,
                                  .with_grace = wants_grace,
                                  .launcher_lost = event == JudgeEvent::launcher_failed});
  }
}

// Intel MPI's MPI_Finalize waits for the rank that failed in shared memory, and not in a barrier.
void Judge::look_for_finalizers() {
  look_for_finalizers_at_ = never;
  if (summary_) return;
  looks_.begin({.passive = true}, [this](const Sighting& sighting) {
    const auto finalizes = [](const Place& place) {
      return place.activity == Activity::waiting && place.call == "MPI_Finalize";
    };
    const auto is_done = [&](const Place& place) {
      return place.activity == Activity::exited || finalizes(place);
    };
    // A program that has outlived its wrapper, and speaks no PMI, also shows as exited.
    const std::vector<Place>& places = sighting.where.places;
    if (std::ranges::any_of(places, finalizes) && std::ranges::all_of(places, is_done)) {
      return on(Idle{Respite::grace});
    }
    look_for_finalizers_at_ = outbox_.now + limits::finalizer_look_pause;
  });
}

void Judge::look_before_kill() {
  where_.reset();
  phase_deadline_ += limits::look_before_kill;
  looks_.begin({.before_kill = true}, [this](Sighting sighting) {
    where_ = std::move(sighting.where);
    conclude();
  });
}

void Judge::on(Summary& summary) {
  summary_ = std::move(summary);
  conclude();
}

void Judge::conclude() {
  if (!summary_ || !where_) return;
  Summary& summary = *summary_;
  Verdict verdict{rules::blame(evidence_, summary.suspect),
                  std::move(summary.remarks),
                  std::move(summary.absent),
                  std::move(summary.killed),
                  std::move(summary.ranks),
                  std::move(*where_)};
  // That status promises that nothing was started, so that a script may safely try again.
  Cause& cause = verdict.cause;
  if (cause.kind == CauseKind::not_started && cause.status == usage_status && summary.any_started)
    cause.status = 1;
  for (std::string& line : rules::other_causes(evidence_, verdict.cause)) {
    verdict.remarks.push_back(std::move(line));
  }
  outbox_.actions.emplace_back(Conclude{std::move(verdict)});
}

void Judge::advance() {
  const Time now = outbox_.now;
  if (now >= explain_wait_at_) explain_wait();
  if (now >= look_for_finalizers_at_) look_for_finalizers();
  if (phase_ <= JudgePhase::draining && now >= rules_.timeout.value_or(never)) {
    return end_for(timed_out("--timeout", rules_.timeout.value_or(never), barriers_.first()));
  }
  if (phase_ == JudgePhase::running) return advance_while_running();
  if (now < phase_deadline_) return;
  const std::optional<Duration> limit = time_to_exit();
  if (evidence_.trigger.kind == CauseKind::interrupted && limit) {
    append(evidence_.trigger.text, ", which had ", format_duration(*limit), " to exit (",
           limit == rules_.kill_after ? "--kill-after" : "--grace", ')');
  }
  move_on(JudgeEvent::out_of_time);
}

void Judge::advance_while_running() {
  if (survivors_.advance()) {
    Cause first = evidence_.tolerated.value_or(Cause{});
    append(first.text, ", and the others had not exited ", format_duration(survivors_.limit()),
           " later (--exit-timeout)");
    return end_for(std::move(first));
  }
  barriers_.advance();
  end_for(requests_.advance());
  standstill_.advance();
  if (phase_ == JudgePhase::running) watch_.advance();
}

// A SIGTERM that was passed on serves as that of --grace. A second would disturb the ranks'
// handlers.
bool Judge::was_terminated() const {
  const Cause& trigger = evidence_.trigger;
  return trigger.kind == CauseKind::interrupted && trigger.status == signal_status_base + SIGTERM;
}

std::optional<Duration> Judge::time_to_wind_down() const {
  if (evidence_.trigger.kind == CauseKind::own_verdict) return limits::inner_job_wait;
  if (evidence_.trigger.kind != CauseKind::interrupted) {
    // A rank has failed after a warning signal.
    if (rules_.kill_after) return rules_.kill_after;
    const Time end = std::min(warned_at_.value_or(outbox_.now) + limits::saving_after_warning,
                              rules_.timeout.value_or(never));
    return std::max<Duration>(end - outbox_.now, default_kill_after);
  }
  if (time_to_exit() || !rules_.timeout) return time_to_exit();
  return std::max<Duration>(*rules_.timeout - outbox_.now, default_kill_after);
}

std::optional<Duration> Judge::time_to_exit() const {
  if (!rules_.kill_after || !was_terminated()) return rules_.kill_after;
  return std::max(*rules_.kill_after, rules_.grace);
}

Time Judge::deadline() const {
  const Time timeout = phase_ <= JudgePhase::draining ? rules_.timeout.value_or(never) : never;
  if (phase_ != JudgePhase::running)
    return std::min({timeout, phase_deadline_, explain_wait_at_, look_for_finalizers_at_});
  return std::min({timeout, barriers_.deadline(), requests_.deadline(), standstill_.deadline(),
                   survivors_.deadline(), watch_.deadline()});
}

}  // namespace upmi::engine
