#include "server/engine/judge.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {
namespace {

// Copies of a signal that does not end the job are taken as one if they come this close together.
constexpr std::chrono::seconds signal_echo{1};

}  // namespace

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
  if (ranks_may_go_on()) barriers_.hear(waiting, spawns_.forgotten_member_of(waiting.barrier));
}

void Judge::on(Arrived& arrived) {
  if (ranks_may_go_on()) barriers_.hear(arrived);
}

void Judge::on(const Departure& departure) {
  if (phase_ == JudgePhase::running) barriers_.hear(departure);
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
    move_on(JudgeEvent::inner_verdict, cause);
  } else if (fault.ends_job) {
    if (phase_ != JudgePhase::running) evidence_.note_while_ending(cause, all_frozen_);
    const bool ours = cause.kind == CauseKind::launcher_failed;
    if (ours && phase_ == JudgePhase::ending) outbox_.down.emplace_back(Hurry{});
    launcher_failed_ |= ours;
    move_on(ours ? JudgeEvent::launcher_failed : JudgeEvent::fault, cause);
  } else if (phase_ == JudgePhase::running) {
    evidence_.tolerate(cause);
    survivors_.outlive(cause);
  }
}

// A spawn may be on its way there.
void Judge::on(const SpareLost& lost) {
  if (lost.host <= 0 || lost.host >= tree_.hosts) return;
  bool in_use = false;
  tree_.walk(lost.host, [&](int host) { in_use |= spawns_.close_host(host); });
  if (in_use) return on(Fault{lost.cause});
  outbox_.actions.emplace_back(Notice{lost.cause.text + "; it had no rank, so the job goes on"});
}

bool Judge::is_new_signal(const Signalled& signalled, bool terminates) {
  SignalCount& count = signals_[terminates ? SIGTERM : signalled.signal];
  if (!terminates && outbox_.now - count.last > signal_echo) count = {};
  count.last = outbox_.now;
  if (++count.by_source[signalled.source] <= count.sent) return false;
  ++count.sent;
  return true;
}

void Judge::set_suspended(bool suspended) {
  if (suspended_ == suspended) return;
  suspended_ = suspended;
  outbox_.down.emplace_back(Forward{suspended ? SIGTSTP : SIGCONT});
}

void Judge::on(const Signalled& signalled) {
  const int signal = signalled.signal;
  // The ending may wait long, for --grace or for a core file. The user need not.
  if (phase_ == JudgePhase::ending && is_terminating(signal) && is_new_signal(signalled, true)) {
    outbox_.down.emplace_back(Hurry{});
  }
  if (!ranks_may_go_on()) return;
  if (signal == SIGTSTP || signal == SIGCONT) return set_suspended(signal == SIGTSTP);
  const bool terminates = is_terminating(signal);
  if (!is_new_signal(signalled, terminates)) return;
  // A second signal that ends the job is not passed on: the user has run out of patience.
  if (!terminates || phase_ == JudgePhase::running) outbox_.down.emplace_back(Forward{signal});
  if (!terminates) return;
  move_on(JudgeEvent::interrupted,
          {CauseKind::interrupted, signal_status_base + signal,
           concat("received ", describe_signal(signal), " and passed it on to the ranks")});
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
  if (!spawns_.any_running()) move_on(JudgeEvent::all_exited);
  if (phase_ == JudgePhase::running) spawns_.forget_some(barriers_);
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
  if (before == JudgePhase::running) evidence_.trigger = std::move(cause);
  looks_.stop_announcing();

  if (phase_ == JudgePhase::winding_down) {
    set_suspended(false);
    const bool interrupted = event == JudgeEvent::interrupted;
    phase_deadline_ = outbox_.now + (interrupted ? time_to_exit() : limits::inner_job_wait);
  } else if (phase_ == JudgePhase::freezing) {
    phase_deadline_ = outbox_.now + limits::freeze_wait;
    if (is_time_limit(evidence_.trigger.kind) && looks_.possible()) look_before_kill();
    outbox_.down.emplace_back(Freeze{evidence_.trigger});
  } else {
    // Only a job that succeeded may leave daemons behind.
    const bool kill = before != JudgePhase::running || evidence_.tolerated;
    // A user who sends a second signal, or kills the launcher, does not want to wait.
    const bool in_haste = event == JudgeEvent::interrupted || launcher_failed_;
    outbox_.down.emplace_back(End{kill, !in_haste && !was_terminated()});
  }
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
  for (std::string& line : rules::other_causes(evidence_, verdict.cause)) {
    verdict.remarks.push_back(std::move(line));
  }
  outbox_.actions.emplace_back(Conclude{std::move(verdict)});
}

void Judge::advance() {
  const Time now = outbox_.now;
  if (phase_ != JudgePhase::running) {
    if (phase_ == JudgePhase::ending || now < phase_deadline_) return;
    if (evidence_.trigger.kind == CauseKind::interrupted) {
      append(evidence_.trigger.text, ", which had ", format_duration(time_to_exit()), " to exit (",
             time_to_exit() == rules_.kill_after ? "--kill-after" : "--grace", ')');
    }
    return move_on(JudgeEvent::out_of_time);
  }
  if (rules_.timeout && now >= *rules_.timeout) {
    return end_for(timed_out("--timeout", *rules_.timeout, barriers_.first()));
  }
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

Duration Judge::time_to_exit() const {
  return was_terminated() ? std::max(rules_.kill_after, rules_.grace) : rules_.kill_after;
}

Time Judge::deadline() const {
  if (phase_ == JudgePhase::ending) return never;
  if (phase_ != JudgePhase::running) return phase_deadline_;
  return std::min({rules_.timeout.value_or(never), barriers_.deadline(), requests_.deadline(),
                   standstill_.deadline(), survivors_.deadline(), watch_.deadline()});
}

}  // namespace upmi::engine
