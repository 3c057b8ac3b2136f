#include "server/engine/barriers.hpp"

#include <algorithm>

#include "server/engine/casualties.hpp"
#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

Barriers::Local& Barriers::local_part(const BarrierId& barrier) {
  const auto [local, is_new] = open_.try_emplace(barrier);
  if (is_new) local->second.members = roster_.members_of(barrier);
  return local->second;
}

bool Barriers::enter(Process& process, const BarrierId& barrier, std::optional<Duration> timeout,
                     bool collects) {
  process.waits.push_back({.in = barrier, .since = outbox_.now, .collects = collects});
  ++roster_.steps;
  if (barrier.is_whole()) process.active_in(barrier.protocol, barrier.generation)->waiting = true;
  if (!process.first_barrier_at) process.first_barrier_at = outbox_.now;

  Local& local = local_part(barrier);
  if (++local.entered == 1 || (timeout && !local.has_timeout)) {
    outbox_.up.emplace_back(Waiting{barrier, timeout, collects});
  }
  local.has_timeout |= timeout.has_value();
  check_waiter(process, barrier, local);
  arrive_without_casualties(barrier, local);
  return local.entered == local.members.size();
}

void Barriers::arrive_without_casualties(const BarrierId& barrier, const Local& local) {
  if (!local.excused.empty() && local.entered + local.excused.size() == local.members.size())
    arrive(barrier, {});
}

void Barriers::arrive(const BarrierId& barrier, Contribution data) {
  // It may have timed out while the data was being collected.
  const auto local = open_.find(barrier);
  if (local == open_.end() || std::exchange(local->second.arrived, true)) return;
  outbox_.up.emplace_back(Arrived{barrier, std::move(data)});
}

void Barriers::note_left(const Process& process) {
  for (auto& [barrier, local] : open_) {
    if (barrier.holds(process.id)) check_member(process, barrier, local);
  }
}

void Barriers::open(const BarrierId& barrier) {
  if (roster_.is_stale(barrier)) return;
  Local& local = local_part(barrier);
  local.watched = true;
  for (const ProcessId id : local.members) check_member(roster_.processes[id], barrier, local);
}

// A rank that has entered and then left dooms nothing: the barrier can still open for the others.
void Barriers::check_member(const Process& process, const BarrierId& barrier, Local& local) {
  if (!local.watched || !process.has_left(barrier.protocol, barrier.generation)) return;
  if (process.disowned || process.entry_to(barrier) != nullptr) return;
  if (casualties::is_excused(process, barrier)) {
    local.excused.insert(process.index);
    return arrive_without_casualties(barrier, local);
  }
  local.watched = false;
  outbox_.up.emplace_back(Departure{barrier, process.id});
}

void Barriers::doom(const Departure& departure) {
  const auto local = open_.find(departure.missed);
  if (local == open_.end()) return;
  local->second.deserter = departure.rank;
  for (const ProcessId id : local->second.members) {
    check_waiter(roster_.processes[id], departure.missed, local->second);
  }
}

// A doomed barrier ends the job only if somebody is still alive in it.
void Barriers::check_waiter(const Process& process, const BarrierId& barrier, const Local& local) {
  const Wait* wait = local.deserter ? process.entry_to(barrier) : nullptr;
  if (wait != nullptr && process.is_held_by(*wait)) {
    outbox_.report(Fact::rank_deserted, rules::judge_wait(barrier, *local.deserter));
  }
}

std::vector<ConnectionId> Barriers::release(const Release& release) {
  const BarrierId& barrier = release.barrier;
  if (roster_.is_stale(barrier)) return {};
  if (release.has_failed() || barrier.attempt > 0) {
    BarrierId key = barrier;
    key.attempt = 0;
    roster_.attempts.erase(key);
    if (release.has_failed()) roster_.attempts.emplace(std::move(key), barrier.attempt + 1);
  }
  const auto local = open_.extract(barrier);
  if (local.empty()) return {};

  const auto connected = barrier.kind == WaitKind::connect && !release.has_failed()
                             ? std::make_shared<const Members>(barrier.members)
                             : nullptr;
  std::vector<ConnectionId> released;
  for (const ProcessId id : local.mapped().members) {
    Process& process = roster_.processes[id];
    if (std::erase_if(process.waits, [&](const Wait& each) { return each.in == barrier; }) == 0) {
      continue;
    }
    ++roster_.steps;
    if (connected) process.last_connect = connected;
    Session* session = process.active_in(barrier.protocol, barrier.generation);
    if (session == nullptr) continue;
    if (barrier.is_whole()) {
      session->waiting = false;
      if (!release.has_failed()) ++session->barrier;
    }
    if (session->open()) released.emplace_back(id, session - process.sessions.data());
  }
  return released;
}

void Barriers::drop_those_of_forgotten_namespaces() {
  std::erase_if(open_, [&](const auto& each) { return !roster_.knows_any_of(each.first); });
}

bool Barriers::is_doomed(const BarrierId& barrier) const {
  const auto local = open_.find(barrier);
  return local != open_.end() && local->second.deserter;
}

bool Barriers::any_collecting() const {
  return std::ranges::any_of(open_, [](const auto& each) {
    const Local& local = each.second;
    return local.entered > 0 && local.entered == local.members.size() && !local.arrived;
  });
}

}  // namespace upmi::engine
