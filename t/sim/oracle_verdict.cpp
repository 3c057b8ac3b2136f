// What the oracle asks of a verdict.
#include <csignal>

#include "t/sim/oracle.hpp"

namespace upmi::sim {

void Oracle::check_verdict(const Verdict& verdict) const {
  const Cause& cause = verdict.cause;
  check_killed(verdict);
  expect(host_lost_ || spare_lost_ ||
             now_ < std::max({last_death_, fatal_at_.value_or(last_death_), held_up_until_}) +
                        at_once + (timed_out_ ? longest_sampling : 0ms),
         "the verdict came long after the last rank had gone");
  expect(interrupted_ == (cause.kind == CauseKind::interrupted), "wrong blame: the signal");
  if (interrupted_) {
    const auto chose_it = [&](const History& rank) {
      return rank.babbled || rank.abort_code || (rank.exit && rank.exit->status() == cause.status);
    };
    return expect(cause.status == 128 + SIGTERM || std::ranges::any_of(ranks_, chose_it),
                  "wrong status for a signal");
  }

  if (cause.kind == CauseKind::host_lost) {
    expect(host_lost_ && cause.host == name_of_host(scenario_.outage->host) && cause.status == 1,
           "wrong blame: that host was not lost");
  } else if (cause.kind == CauseKind::timeout) {
    expect(timed_out_ && cause.status == timeout_status, "wrong blame: the time was not up");
    if (!host_lost_ && !spare_lost_ && !scenario_.hold_up) check_places(verdict);
  } else if (cause.kind == CauseKind::none) {
    expect(cause.status == 0 && !fatal_at_, "wrong status: a job that failed has succeeded");
    for (const History& each : ranks_) {
      expect(each.exit && each.exit->status() == 0, "wrong status: a rank's failure was lost");
    }
  } else {
    expect(cause.rank && cause.rank->rank < size(), "wrong blame: no rank is named");
    expect(!host_lost_ || scenario_.mishaps > 1 || scenario_.hold_up,
           "wrong blame: a host was lost first");
    check_status(cause);
    if (!host_lost_ && !spare_lost_ && !scenario_.hold_up) check_first_cause(cause.rank->rank);
  }
}

// The rank did what it is accused of, and the status is the one for that.
void Oracle::check_status(const Cause& cause) const {
  const int rank = cause.rank->rank;
  const History& own = ranks_[rank];
  const int own_status = own.exit && !own.killed_at ? own.exit->status() : 0;
  bool guilty = false;
  int status = 1;
  switch (cause.kind) {
    case CauseKind::aborted:
      guilty = own.abort_code.has_value();
      if (guilty && *own.abort_code != 256) status = (*own.abort_code + 256) % 256;
      break;
    case CauseKind::protocol:
      guilty = own.babbled;
      break;
    case CauseKind::starved:
      guilty = lacks_attribute(rank);
      break;
    case CauseKind::failed:
    case CauseKind::failed_after_finalize:
      guilty = own_status != 0;
      status = own_status;
      break;
    case CauseKind::unfinalized:
      guilty = own.failed_at && own_status == 0;
      break;
    case CauseKind::deserted:
      guilty = has_deserted(rank) || (own.active && own.closed_by_itself() && may_end());
      // The rank's own status may not have come in time.
      if (host_lost_ || scenario_.hold_up)
        return expect(guilty, "wrong blame: rank ", rank, " deserted nobody");
      if (own_status != 0) status = own_status;
      expect(!own.killed_at || *own.killed_at - *own.left_at >= time_to_exit, "wrong status: rank ",
             rank, " was given no time to exit");
      break;
    default:
      break;
  }
  expect(guilty, "wrong blame: rank ", rank, " did no such thing");
  expect(cause.status == status, "wrong status: ", cause.status, " instead of ", status);
}

void Oracle::check_first_cause(int blamed) const {
  const History& own = ranks_[blamed];
  const Time offence = std::min(own.failed_at.value_or(now_), own.left_at.value_or(now_));
  for (int other = 0; other < size() && !lacks_attribute(blamed); ++other) {
    expect(ranks_[other].failed_at.value_or(now_) + 100ms >= offence, "wrong blame: rank ", other,
           " had failed long before");
  }
  if (!own.lost_peer || has_deserted(blamed, true) || lacks_attribute(blamed)) return;

  int origin = *own.lost_peer;
  while (ranks_[origin].lost_peer && ranks_[origin].closed_by_itself()) {
    origin = *ranks_[origin].lost_peer;
  }
  const History& first = ranks_[origin];
  expect(first.closed_by_itself(), "wrong blame: rank ", blamed,
         " only failed because the launcher killed rank ", origin);
  if (scenario_.mishaps > 1 || scenario_.job.spec.rules.keep_going) return;

  // No host can tell which of two ranks on different hosts left first, unless one of them crashed.
  const int signal = first.killed_at || first.abort_code ? 0 : first.exit->signal;
  const bool crashed = signal == SIGSEGV || signal == SIGKILL;
  const bool innocent = !first.failed_at && !first.active;
  expect(innocent || (own.gone_when_inspected && !crashed && host_of(origin) != host_of(blamed)),
         "wrong blame: rank ", blamed, " only failed on losing rank ", origin);
}

void Oracle::check_places(const Verdict& verdict) const {
  for (int rank = 0; rank < size(); ++rank) {
    const History& own = ranks_[rank];
    const auto shows_it = [&](const Place& place) {
      return place.activity == Activity::running && place.ranks.contains({0, rank});
    };
    expect(!own.ran_at_time_limit || !own.killed_at || own.sampled, "rank ", rank,
           " was killed with no stack read");
    expect(!own.sampled || std::ranges::any_of(verdict.where.places, shows_it),
           "the verdict has lost the place of rank ", rank);
  }
}

void Oracle::check_killed(const Verdict& verdict) const {
  RankSet listed;
  for (const Killed& each : verdict.killed) listed.add(each.ranks);
  for (int rank = 0; rank < size(); ++rank) {
    const History& own = ranks_[rank];
    const bool blameless = !own.failed_at && own.left_at >= own.killed_at;
    expect(!own.alive || host_lost_, "the verdict came while rank ", rank, " was running");
    expect(!listed.contains(rank) || own.exit->signal == SIGKILL || own.terminated, "rank ", rank,
           " is listed as killed, but was not");
    expect(listed.contains(rank) || !own.killed_at || !blameless || host_lost_, "rank ", rank,
           " was killed, but is not listed");
  }
}

}  // namespace upmi::sim
