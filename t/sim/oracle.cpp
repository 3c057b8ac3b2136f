// The oracle's record of the job, and the checks that hold while it runs.
#include "t/sim/oracle.hpp"

#include <algorithm>

namespace upmi::sim {

bool Oracle::is_behind_hold_up(int host) const {
  const auto& held = scenario_.hold_up;
  return held && (host == held->host || scenario_.tree.next_hop(held->host, host) >= 0);
}

void Oracle::must_end(int known_on_host) {
  if (!fatal_at_) fatal_at_ = now_;
  if (!plainly_fatal_at_ && !is_behind_hold_up(known_on_host)) plainly_fatal_at_ = now_;
}

void Oracle::sent(int rank, const Step& step) {
  History& own = ranks_[rank];
  switch (step.what) {
    case Do::init:
      if (!own.active) own.entered.push_back(0);
      own.active = true;
      own.wire = static_cast<Wire>(step.number);
      break;
    case Do::finalize:
      if (own.active && !own.left_at) own.left_at = now_;
      own.bootstrapped |= own.active && own.wire == Wire::fast && own.entered.back() > 0;
      own.active = false;
      break;
    case Do::put:
      puts_[{own.generation(), step.key}][own.entered.back() + 1].by_rank[rank] = step.value;
      break;
    case Do::barrier:
    case Do::ring:
      ++own.entered.back();
      own.in_barrier = true;
      break;
    case Do::put_attribute:
      attributes_.emplace(own.generation(), host_of(rank));
      break;
    case Do::await_attribute:
      own.awaits_attribute = true;
      break;
    case Do::abort:
    case Do::babble:
      if (own.failed_at) break;
      own.babbled = step.what == Do::babble;
      if (!own.babbled) own.abort_code = step.number;
      own.failed_at = now_;
      must_end(host_of(rank));
      break;
    default:
      break;
  }
}

void Oracle::closed(int rank) {
  History& own = ranks_[rank];
  if (!own.closed_at) own.closed_at = now_;
  if (!own.left_at) own.left_at = now_;
}

void Oracle::died(int rank, const Exit& exit) {
  History& own = ranks_[rank];
  closed(rank);
  own.alive = false;
  own.exit = exit;
  last_death_ = now_;
  if (own.killed_at || (own.finalized() && !(own.bootstrapped && exit.signal != 0))) return;
  const bool keep_going = scenario_.job.spec.rules.keep_going;
  if (exit.status() == 0 && (!own.active || size() == 1 || keep_going)) return;
  if (!own.failed_at) own.failed_at = now_;
  if (!keep_going) must_end(host_of(rank));
}

void Oracle::provoked(int victim, int peer) { ranks_[victim].lost_peer = peer; }

void Oracle::inspected(int host) {
  for (const int rank : scenario_.job.placement.ranks_on(host)) {
    ranks_[rank].gone_when_inspected = ranks_[rank].closed_at.has_value();
  }
}

void Oracle::host_lost(Duration time_to_notice, bool had_ranks) {
  host_lost_ = had_ranks;
  spare_lost_ = !had_ranks;
  excused_until_ = std::max(excused_until_, now_ + time_to_notice);
  if (had_ranks) must_end(scenario_.tree.parent_of(scenario_.outage.value().host));
}

void Oracle::interrupted() {
  if (interrupted_) return;
  interrupted_ = true;
  excused_until_ = std::max(excused_until_, now_ + scenario_.job.spec.rules.kill_after.value());
  must_end();
}

void Oracle::held_up() { held_up_until_ = now_ + scenario_.hold_up.value().time; }

void Oracle::timed_out() {
  timed_out_ = true;
  for (History& each : ranks_) each.ran_at_time_limit = each.alive;
  if (!std::ranges::all_of(ranks_, [](const History& each) { return each.exit.has_value(); })) {
    must_end();
  }
}

void Oracle::sampled(int rank) {
  expect(!ranks_[rank].killed_at || host_lost_ || spare_lost_ || scenario_.hold_up, "rank ", rank,
         " was killed before its stack was read");
  ranks_[rank].sampled = true;
}

void Oracle::released(int rank) {
  History& own = ranks_[rank];
  expect(own.in_barrier, "rank ", rank, " was released from no barrier");
  own.in_barrier = false;
  for (int other = 0; other < size(); ++other) {
    expect(ranks_[other].entered_in(own.generation()) >= own.entered.back(),
           "a barrier opened early: rank ", rank, " left it before rank ", other, " had entered");
  }
}

void Oracle::got(int rank, const std::string& key, std::optional<std::string_view> value) {
  const History& own = ranks_[rank];
  std::map<int, Puts>& by_barrier = puts_[{own.generation(), key}];
  const auto hidden = by_barrier.upper_bound(own.entered.back());
  if (hidden == by_barrier.begin()) {
    return expect(!value, "wrong data: rank ", rank, " saw ", key, " before it was published");
  }
  Puts& latest = std::prev(hidden)->second;
  expect(std::any_of(latest.by_rank.begin(), latest.by_rank.end(),
                     [&](const auto& put) { return put.second == value; }),
         "wrong data: rank ", rank, " did not get the latest value of ", key);
  if (!latest.winner) latest.winner = *value;
  expect(latest.winner == value, "wrong data: ranks disagree about ", key);
}

void Oracle::got_attribute(int rank) {
  expect(!lacks_attribute(rank), "wrong data: rank ", rank, " got an attribute that nobody put");
  ranks_[rank].awaits_attribute = false;
}

bool Oracle::lacks_attribute(int rank) const {
  const History& own = ranks_[rank];
  return own.awaits_attribute && !attributes_.contains({own.generation(), host_of(rank)});
}

bool Oracle::is_starved(int rank) const {
  if (!lacks_attribute(rank)) return false;
  const int generation = ranks_[rank].generation();
  for (const int neighbour : scenario_.job.placement.ranks_on(host_of(rank))) {
    const History& other = ranks_[neighbour];
    const bool waits = other.awaits_attribute || other.in_barrier;
    if (!other.closed_at && !other.has_finalized(generation) &&
        !(waits && other.generation() == generation)) {
      return false;
    }
  }
  return true;
}

bool Oracle::is_doomed(int rank) const {
  const History& own = ranks_[rank];
  if (!own.connected()) return false;
  if (!own.in_barrier) return is_starved(rank);
  return std::any_of(ranks_.begin(), ranks_.end(), [&](const History& other) {
    return other.entered_in(own.generation()) < own.entered.back() &&
           (other.closed_at || other.has_finalized(own.generation()));
  });
}

// Whether it has given up a barrier that another rank has entered.
bool Oracle::has_deserted(int rank, bool by_finalizing) const {
  const History& own = ranks_[rank];
  const bool gone = own.closed_by_itself() && !by_finalizing;
  for (const History& other : ranks_) {
    for (int generation = 0; generation <= other.generation(); ++generation) {
      if (other.entered[generation] > own.entered_in(generation) &&
          (gone || own.has_finalized(generation))) {
        return true;
      }
    }
  }
  return false;
}

bool Oracle::may_end() const {
  for (int rank = 0; rank < size(); ++rank) {
    if (has_deserted(rank) || is_starved(rank)) return true;
  }
  return fatal_at_.has_value() || timed_out_;
}

void Oracle::terminating(int rank) {
  ranks_[rank].terminated = true;
  if (!ranks_[rank].alive) return;  // Its host has yet to reap it.
  expect(!ranks_[rank].killed_at && !interrupted_, "rank ", rank, " got SIGTERM twice");
  expect(may_end(), "a healthy job was ended: rank ", rank, " was terminated");
  ranks_[rank].killed_at = now_;
  must_end(host_of(rank));
}

void Oracle::killing(int rank) {
  History& own = ranks_[rank];
  expect(may_end(), "a healthy job was ended: rank ", rank, " was killed");
  // More time is of no use to a rank that has aborted, or waits in a barrier. A rank that has just
  // left PMI may have got its SIGTERM late.
  const bool could_be_saving = rules().grace > Duration{} && !own.in_barrier && !own.failed_at &&
                               !own.left_at && !interrupted_ && !scenario_.outage;
  expect(!could_be_saving || (own.terminated && now_ >= own.killed_at.value() + rules().grace),
         "work was lost: rank ", rank, " did not get its grace");
  if (!own.killed_at) own.killed_at = now_;
  must_end(host_of(rank));
}

void Oracle::check_progress(Time next) {
  const auto is_overdue = [&](std::optional<Time> since, Time excused, Duration allowed) {
    return since && next > std::max({*since, excused, excused_until_}) + allowed;
  };
  const Duration to_end = at_once + rules().grace + (timed_out_ ? longest_sampling : 0ms);
  for (int rank = 0; rank < size(); ++rank) {
    History& own = ranks_[rank];
    if (!is_doomed(rank)) {
      own.doomed_at.reset();
    } else if (!own.doomed_at) {
      own.doomed_at = now_;
    }
    const Duration allowed = to_end + (own.left_at ? time_to_exit : 0ms);
    expect(!is_overdue(own.doomed_at, held_up_until_, allowed),
           "a wait outlived its last chance: rank ", rank, " still waits");
    if (!own.alive) continue;
    expect(!is_overdue(fatal_at_, held_up_until_, allowed), "a failed job went on: rank ", rank,
           " still runs");
    // A host that is held up delays the other hosts only for a short, fixed time.
    const Duration patience = timed_out_ ? 1250ms : 250ms;
    expect(
        is_behind_hold_up(host_of(rank)) || !is_overdue(plainly_fatal_at_, {}, allowed + patience),
        "a held-up host kept a failed job going: rank ", rank, " still runs");
  }
}

}  // namespace upmi::sim
