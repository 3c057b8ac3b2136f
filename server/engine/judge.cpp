#include "server/engine/judge.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"

namespace upmi::engine {
namespace {

// Copies of a signal that does not end the job are taken as one if they come this close together.
constexpr std::chrono::seconds signal_echo{1};

}  // namespace

void Judge::hear(Up message) {
  std::visit([this](auto& each) { on(each); }, message);
}

void Judge::on(const Waiting& waiting) {
  open_.try_emplace(waiting.barrier, OpenBarrier{outbox_.now, rules_.notice_after});
}

void Judge::on(Arrived& arrived) {
  open_.erase(arrived.barrier);
  if (ranks_may_go_on() && arrived.barrier.nspace == 0 && arrived.barrier.number > 0) {
    outbox_.down.emplace_back(Release{arrived.barrier, std::move(arrived.data)});
  }
}

void Judge::on(const Departure& departure) {
  if (phase_ == JudgePhase::running) outbox_.down.emplace_back(departure);
}

void Judge::on(const NameRequest& request) { outbox_.down.emplace_back(names_.serve(request)); }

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
    const bool is_news = evidence_.tolerate(cause);
    // Its peers may be waiting for it where we cannot see.
    if (is_news && cause.kind == CauseKind::failed && rules_.notice_after) {
      outbox_.actions.emplace_back(Notice{cause.text + "; the others go on (--keep-going)"});
    }
  }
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
  const auto open = std::find_if(open_.begin(), open_.end(), [&](const auto& each) {
    return each.second.roll_call == absent.serial;
  });
  if (open == open_.end() || phase_ != JudgePhase::running) return;
  // A barrier is as old as the wait of its living ranks. Its first may have died in it.
  const Duration age = absent.longest_wait.value_or(Duration{});
  if (std::exchange(open->second.overdue, false) && rules_.barrier_timeout) {
    if (age >= *rules_.barrier_timeout) {
      return time_out("--barrier-timeout", *rules_.barrier_timeout, open->first);
    }
    open->second.since = outbox_.now - age;
    return;
  }
  if (absent.ranks.empty() || !absent.longest_wait) return;
  const auto tenth = std::chrono::milliseconds{100};
  outbox_.actions.emplace_back(Notice{
      concat(describe(open->first), " has been open for ", format_duration(age - age % tenth),
             "; still waiting for ", describe(absent.ranks, open->first.nspace))});
  for (const std::string& detail : absent.details) {
    outbox_.actions.emplace_back(Notice{"  " + detail});
  }
}

void Judge::on(const AllExited& /*all_exited*/) { move_on(JudgeEvent::all_exited); }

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

  if (phase_ == JudgePhase::winding_down) {
    set_suspended(false);
    const bool interrupted = event == JudgeEvent::interrupted;
    phase_deadline_ = outbox_.now + (interrupted ? time_to_exit() : limits::inner_job_wait);
  } else if (phase_ == JudgePhase::freezing) {
    phase_deadline_ = outbox_.now + limits::freeze_wait;
    outbox_.down.emplace_back(Freeze{evidence_.trigger});
  } else {
    // Only a job that succeeded may leave daemons behind.
    const bool kill = before != JudgePhase::running || evidence_.tolerated;
    // A user who sends a second signal, or kills the launcher, does not want to wait.
    const bool in_haste = event == JudgeEvent::interrupted || launcher_failed_;
    outbox_.down.emplace_back(End{kill, !in_haste && !was_terminated()});
  }
}

void Judge::on(Summary& summary) {
  Verdict verdict{rules::blame(evidence_, summary.suspect), std::move(summary.remarks),
                  std::move(summary.absent), std::move(summary.killed), std::move(summary.ranks)};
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
    const auto barrier = open_.empty() ? std::nullopt : std::optional(open_.begin()->first);
    return time_out("--timeout", *rules_.timeout, barrier);
  }
  for (auto& [barrier, open] : open_) {
    if (open.overdue) continue;
    if (rules_.barrier_timeout && now >= open.since + *rules_.barrier_timeout) {
      open.overdue = true;
      call_roll(barrier, open);
    } else if (open.next_notice && now >= open.since + *open.next_notice) {
      open.next_notice = std::max({2 * *open.next_notice, now - open.since, Duration{1000}});
      call_roll(barrier, open);
    }
  }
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

void Judge::call_roll(const BarrierId& barrier, OpenBarrier& open) {
  open.roll_call = ++roll_calls_;
  outbox_.down.emplace_back(RollCall{open.roll_call, barrier});
}

void Judge::time_out(std::string_view option, Duration limit, std::optional<BarrierId> barrier) {
  move_on(JudgeEvent::fault,
          {.kind = CauseKind::timeout,
           .status = timeout_status,
           .text = concat("timed out after ", format_duration(limit), " (", option, ')'),
           .barrier = barrier});
}

Time Judge::deadline() const {
  if (phase_ == JudgePhase::ending) return never;
  if (phase_ != JudgePhase::running) return phase_deadline_;
  Time soonest = rules_.timeout.value_or(never);
  for (const auto& [barrier, open] : open_) {
    for (const auto& wait : {open.next_notice, rules_.barrier_timeout}) {
      if (wait && !open.overdue) soonest = std::min(soonest, open.since + *wait);
    }
  }
  return soonest;
}

}  // namespace upmi::engine
