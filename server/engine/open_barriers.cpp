#include "server/engine/open_barriers.hpp"

#include <algorithm>

#include "server/engine/casualties.hpp"

namespace upmi::engine {

void OpenBarriers::hear(const Waiting& waiting, std::optional<RankId> gone) {
  const auto [open, is_new] = open_.try_emplace(waiting.barrier, Open{{rules_, outbox_.now}});
  open->second.collects |= waiting.collects;
  if (waiting.timeout) open->second.clock.time_out_at(outbox_.now + *waiting.timeout);
  next_due_ = std::min(next_due_, open->second.clock.deadline());
  if (is_new) outbox_.down.emplace_back(Opened{waiting.barrier});
  if (gone) hear(Departure{waiting.barrier, *gone});
}

void OpenBarriers::hear(const Departure& departure) {
  const auto open = open_.find(departure.missed);
  if (open == open_.end() || std::exchange(open->second.doomed, true)) return;
  outbox_.down.emplace_back(departure);
}

void OpenBarriers::settle(const Members& dead,
                          const std::function<void(const BarrierId&)>& before_failure) {
  std::vector<BarrierId> failed;
  for (const auto& each : open_) {
    const BarrierId& barrier = each.first;
    const casualties::Fate fate = casualties::fate_of(barrier, each.second.collects);
    if (fate == casualties::Fate::completes) continue;
    const auto member = dead.find_if([&](const RankId& rank) { return barrier.holds(rank); });
    if (member && fate == casualties::Fate::doomed) hear(Departure{barrier, *member});
    if (member && fate == casualties::Fate::fails) failed.push_back(barrier);
  }
  for (const BarrierId& barrier : failed) {
    before_failure(barrier);
    open_.erase(barrier);
    outbox_.down.emplace_back(Release{.barrier = barrier, .outcome = Outcome::member_died});
  }
}

bool OpenBarriers::hear(Arrived& arrived) {
  const auto open = open_.find(arrived.barrier);
  if (open == open_.end() || open->second.doomed) return false;
  open_.erase(open);
  if (open_.empty()) next_due_ = never;
  const std::uint32_t serial = arrived.barrier.kind == WaitKind::construct ? ++groups_ : 0;
  outbox_.down.emplace_back(
      Release{arrived.barrier, std::move(arrived.data), Outcome::done, serial});
  return true;
}

std::optional<Cause> OpenBarriers::hear(const Absent& absent) {
  const auto open = std::ranges::find_if(
      open_, [&](const auto& each) { return each.second.roll_call == absent.serial; });
  if (open == open_.end()) return std::nullopt;
  const bool is_start = open->first.kind == WaitKind::start;
  if (is_start && absent.ranks.empty()) {
    open_.erase(open);
    return std::nullopt;
  }
  // A barrier is as old as the wait of its living ranks. Its first may have died in it.
  const Duration age = is_start ? outbox_.now - open->second.clock.since()
                                : absent.longest_wait.value_or(Duration{});
  if (WaitClock& clock = open->second.clock; clock.overdue() && rules_.barrier_timeout) {
    if (age >= *rules_.barrier_timeout) {
      return timed_out("--barrier-timeout", *rules_.barrier_timeout, open->first);
    }
    clock.restart(outbox_.now - age);
    next_due_ = std::min(next_due_, clock.deadline());
    return std::nullopt;
  }
  if (absent.ranks.empty() || (!absent.longest_wait && !is_start)) return std::nullopt;
  queries_.announce({concat(describe(open->first), " has been open for ", describe_age(age),
                            "; still waiting for ", describe(absent.ranks)),
                     absent.details, absent.ranks,
                     [this, barrier = open->first] { return open_.contains(barrier); }});
  return std::nullopt;
}

void OpenBarriers::watch_start(const NamespacePlan& plan) {
  BarrierId start{.nspace = plan.id, .kind = WaitKind::start};
  start.members.add(plan.id, RankSet::below(plan.placement.size));
  const WaitClock clock(rules_, outbox_.now);
  next_due_ = std::min(next_due_, clock.deadline());
  open_.emplace(std::move(start), Open{clock});
}

void OpenBarriers::advance() {
  if (outbox_.now < next_due_) return;
  next_due_ = never;
  for (auto each = open_.begin(); each != open_.end();) {
    auto& [barrier, open] = *each;
    const WaitClock::Due due = open.clock.advance(outbox_.now);
    if (due == WaitClock::Due::own_timeout) {
      outbox_.down.emplace_back(Release{.barrier = barrier, .outcome = Outcome::timed_out});
      each = open_.erase(each);
      continue;
    }
    if (due != WaitClock::Due::nothing) {
      open.roll_call = ++roll_calls_;
      outbox_.down.emplace_back(RollCall{open.roll_call, barrier});
    }
    next_due_ = std::min(next_due_, open.clock.deadline());
    ++each;
  }
}

std::optional<BarrierId> OpenBarriers::first() const {
  for (const auto& [barrier, open] : open_) {
    if (barrier.kind != WaitKind::start) return barrier;
  }
  return std::nullopt;
}

void OpenBarriers::drop_those_of(int nspace) {
  std::erase_if(open_, [&](const auto& each) {
    return std::ranges::count(each.first.namespaces(), nspace) > 0;
  });
}

bool OpenBarriers::any_partial() const {
  return std::ranges::any_of(open_, [](const auto& each) {
    return !each.first.is_whole() && each.first.kind != WaitKind::start;
  });
}

// Barriers are sorted by their namespaces first.
bool OpenBarriers::any_crossed() const {
  std::optional<int> last;
  for (const auto& [barrier, open] : open_) {
    if (!barrier.is_whole() || open.doomed) continue;
    if (last == barrier.nspace) return true;
    last = barrier.nspace;
  }
  return false;
}

bool OpenBarriers::any_ends_soon() const {
  return std::ranges::any_of(
      open_, [&](const auto& each) { return each.second.clock.ends_soon(outbox_.now); });
}

}  // namespace upmi::engine
