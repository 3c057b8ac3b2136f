#include "server/engine/judge.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"

namespace upmi::engine {
namespace {

// Whether a rank is at fault, so that the inquest may find a likelier one.
bool concerns_a_rank(const Cause& cause) {
  return cause.kind != CauseKind::none && cause.kind <= CauseKind::protocol;
}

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
  if (phase_ <= Phase::winding_down && arrived.barrier.nspace == 0 && arrived.barrier.number > 0) {
    outbox_.down.emplace_back(Release{arrived.barrier, std::move(arrived.data)});
  }
}

void Judge::on(const Departure& departure) {
  if (phase_ == Phase::running) outbox_.down.emplace_back(departure);
}

void Judge::on(const NameRequest& request) { outbox_.down.emplace_back(names_.serve(request)); }

void Judge::on(const Fault& fault) {
  const Cause& cause = fault.cause;
  if (cause.kind == CauseKind::own_verdict) {
    own_verdict_ = cause;
    if (phase_ == Phase::running) wind_down(cause, limits::inner_job_wait);
  } else if (phase_ == Phase::running && fault.ends_job) {
    freeze(cause);
  } else if (phase_ == Phase::running) {
    const bool worse =
        first_failure_ && first_failure_->kind != cause.kind && cause.kind == CauseKind::failed;
    if (first_failure_ && !worse) return;
    first_failure_ = cause;
    // Its peers may be waiting for it where we cannot see.
    if (cause.kind == CauseKind::failed && rules_.notice_after) {
      outbox_.actions.emplace_back(Notice{cause.text + "; the others go on (--keep-going)"});
    }
  } else if (fault.ends_job && !concerns_a_rank(cause) && cause.kind != trigger_.kind && !mishap_) {
    mishap_ = cause;
    // A host that never answered the freeze was lost before anything was killed.
    mishap_came_first_ = !all_frozen_ && cause.kind == CauseKind::host_lost;
  }
  if (phase_ == Phase::winding_down && cause.kind == CauseKind::launcher_failed) end(true);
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
  if (phase_ > Phase::winding_down) return;
  if (signal == SIGTSTP || signal == SIGCONT) return set_suspended(signal == SIGTSTP);
  const bool terminates = is_terminating(signal);
  if (!is_new_signal(signalled, terminates)) return;
  if (terminates && phase_ == Phase::winding_down) return end(true);

  outbox_.down.emplace_back(Forward{signal});
  if (!terminates) return;
  wind_down({CauseKind::interrupted, signal_status_base + signal,
             concat("received ", describe_signal(signal), " and passed it on to the ranks")},
            rules_.kill_after);
}

void Judge::wind_down(Cause trigger, Duration patience) {
  set_suspended(false);
  trigger_ = std::move(trigger);
  phase_ = Phase::winding_down;
  phase_deadline_ = outbox_.now + patience;
}

void Judge::on(const Absent& absent) {
  const auto open = std::find_if(open_.begin(), open_.end(), [&](const auto& each) {
    return each.second.roll_call == absent.serial;
  });
  if (open == open_.end() || absent.ranks.empty() || phase_ != Phase::running) return;
  const auto tenth = std::chrono::milliseconds{100};
  const Duration age = outbox_.now - open->second.since;
  outbox_.actions.emplace_back(Notice{
      concat(describe(open->first), " has been open for ", format_duration(age - age % tenth),
             "; still waiting for ", describe(absent.ranks, open->first.nspace))});
  for (const std::string& detail : absent.details) {
    outbox_.actions.emplace_back(Notice{"  " + detail});
  }
}

void Judge::on(const AllExited& /*idle*/) {
  if (phase_ > Phase::winding_down) return;
  end(phase_ == Phase::winding_down || first_failure_);
}

void Judge::on(const Frozen& /*frozen*/) {
  all_frozen_ = true;
  if (phase_ == Phase::freezing) end(true);
}

void Judge::freeze(Cause trigger) {
  trigger_ = std::move(trigger);
  phase_ = Phase::freezing;
  phase_deadline_ = outbox_.now + limits::freeze_wait;
  outbox_.down.emplace_back(Freeze{trigger_});
}

void Judge::end(bool kill) {
  phase_ = Phase::ending;
  outbox_.down.emplace_back(End{kill});
}

Cause Judge::blame(const Summary& summary) const {
  if (own_verdict_ && own_verdict_->status == trigger_.status) return *own_verdict_;
  if (trigger_.kind == CauseKind::none) return first_failure_.value_or(mishap_.value_or(trigger_));
  if (!concerns_a_rank(trigger_)) return trigger_;
  if (mishap_ && mishap_came_first_) return *mishap_;
  if (first_failure_ && first_failure_->kind == CauseKind::failed) return *first_failure_;
  const auto& suspect = summary.suspect;
  const bool likelier =
      suspect && (suspect->seen_first || suspect->standing != Suspect::Standing::present);
  const Cause& cause = likelier ? suspect->cause : trigger_;
  // An abort with code 0 does not make up for an earlier failure.
  return cause.status == 0 ? first_failure_.value_or(cause) : cause;
}

void Judge::on(Summary& summary) {
  Verdict verdict{blame(summary), std::move(summary.remarks), std::move(summary.absent),
                  std::move(summary.killed), std::move(summary.ranks)};
  const auto mention = [&](const Cause& other) {
    if (other.text.empty() || other.text == verdict.cause.text) return;
    if (other.rank && other.rank == verdict.cause.rank) return;
    verdict.remarks.push_back("also: " + other.text);
  };
  // An abort's message is printed by nobody else.
  if (trigger_.kind != CauseKind::deserted) mention(trigger_);
  if (first_failure_) mention(*first_failure_);
  if (mishap_) mention(*mishap_);
  outbox_.actions.emplace_back(Conclude{std::move(verdict)});
}

void Judge::advance() {
  const Time now = outbox_.now;
  if (phase_ != Phase::running) {
    if (phase_ == Phase::ending || now < phase_deadline_) return;
    if (trigger_.kind == CauseKind::interrupted) {
      append(trigger_.text, ", which had ", format_duration(rules_.kill_after),
             " to exit (--kill-after)");
    }
    return end(true);
  }
  const auto time_out = [&](std::string_view option, Duration limit, auto barrier) {
    freeze({CauseKind::timeout,
            timeout_status,
            concat("timed out after ", format_duration(limit), " (", option, ')'),
            "",
            {},
            barrier == open_.end() ? std::nullopt : std::optional{barrier->first}});
  };
  if (rules_.timeout && now >= *rules_.timeout) {
    return time_out("--timeout", *rules_.timeout, open_.begin());
  }
  for (auto each = open_.begin(); each != open_.end(); ++each) {
    OpenBarrier& open = each->second;
    if (rules_.barrier_timeout && now >= open.since + *rules_.barrier_timeout) {
      return time_out("--barrier-timeout", *rules_.barrier_timeout, each);
    }
    if (open.next_notice && now >= open.since + *open.next_notice) {
      open.next_notice = std::max({2 * *open.next_notice, now - open.since, Duration{1000}});
      open.roll_call = ++roll_calls_;
      outbox_.down.emplace_back(RollCall{open.roll_call, each->first});
    }
  }
}

Time Judge::deadline() const {
  if (phase_ == Phase::ending) return never;
  if (phase_ != Phase::running) return phase_deadline_;
  Time soonest = rules_.timeout.value_or(never);
  for (const auto& [barrier, open] : open_) {
    for (const auto& wait : {open.next_notice, rules_.barrier_timeout}) {
      if (wait) soonest = std::min(soonest, open.since + *wait);
    }
  }
  return soonest;
}

}  // namespace upmi::engine
