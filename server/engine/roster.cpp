#include "server/engine/roster.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/engine/casualties.hpp"

namespace upmi::engine {
namespace {

// The lowest number from which `count` in a row belong to no namespace.
ProcessId first_unused(const std::map<int, Namespace>& namespaces, int count) {
  std::map<ProcessId, ProcessId> used;
  for (const auto& [id, nspace] : namespaces) {
    if (nspace.local_size > 0) used.emplace(nspace.first, nspace.end());
  }
  ProcessId candidate = 0;
  for (const auto& [first, end] : used) {
    if (first - candidate >= count) break;
    candidate = end;
  }
  return candidate;
}

}  // namespace

const Session* Process::active_in(Protocol protocol, std::uint32_t generation) const {
  const auto found = std::ranges::find_if(sessions, [&](const Session& each) {
    return each.active() && each.protocol == protocol && each.generation == generation;
  });
  return found == sessions.end() ? nullptr : &*found;
}

bool Process::has_joined(Protocol protocol, std::uint32_t generation) const {
  if (protocol == Protocol::pmi) return generation < pmi_generations;
  // A spawned rank's count of these begins at its parent's.
  const Session& pmix = on(Protocol::pmix);
  return generation < pmix.generation + (pmix.state == Session::State::fresh ? 0 : 1);
}

bool Process::has_left(Protocol protocol, std::uint32_t generation) const {
  if (const Session* session = active_in(protocol, generation)) return session->closed;
  if (has_joined(protocol, generation)) return true;
  return protocol == Protocol::pmi ? cut_off : on(Protocol::pmix).closed;
}

bool Process::is_held_by(const Wait& wait) const {
  if (wait.ticket == 0) {
    const Session* session = active_in(wait.in.protocol, wait.in.generation);
    return session != nullptr && !session->closed;
  }
  return std::ranges::any_of(sessions, [&](const Session& each) {
    return each.open() && each.protocol == wait.in.protocol;
  });
}

const Wait* Process::entry_to(const BarrierId& barrier) const {
  const auto found = std::ranges::find(waits, barrier, &Wait::in);
  return found == waits.end() ? nullptr : &*found;
}

const Wait* Process::current_wait() const {
  const auto found =
      std::ranges::find_if(waits, [&](const Wait& each) { return is_held_by(each); });
  return found == waits.end() ? nullptr : &*found;
}

Namespace& Roster::add(NamespacePlan plan) {
  const std::vector<int> ranks = plan.placement.ranks_on(host);
  const ProcessId first = first_unused(namespaces, static_cast<int>(ranks.size()));
  Namespace& added = namespaces[plan.id];
  added.plan = std::move(plan);
  added.first = first;
  processes.resize(std::max(processes.size(), first + ranks.size()));
  for (const int rank : ranks) {
    const ProcessId index = first + added.local_size++;
    processes[index] = {.index = index,
                        .id = {added.plan.id, rank},
                        .appnum = appnum_of(added.plan.programs, rank),
                        .awaited = added.plan.awaited};
    processes[index].on(Protocol::pmix).generation = added.plan.pmix_generation;
  }
  return added;
}

void Roster::forget(int nspace) {
  const Namespace& gone = namespaces.at(nspace);
  for (ProcessId id = gone.first; id < gone.end(); ++id) {
    processes[id] = {.index = id, .disowned = true, .cut_off = true};
    for (Session& session : processes[id].sessions) session.closed = true;
  }
  namespaces.erase(nspace);
  std::erase_if(attempts, [&](const auto& each) { return !knows_any_of(each.first); });
}

const Process* Roster::find(const RankId& rank) const {
  const auto own = namespaces.find(rank.nspace);
  if (own == namespaces.end()) return nullptr;
  const auto end = processes.begin() + own->second.end();
  const auto found = std::partition_point(processes.begin() + own->second.first, end,
                                          [&](const Process& each) { return each.id < rank; });
  return found != end && found->id == rank ? &*found : nullptr;
}

std::vector<ProcessId> Roster::members_of(const BarrierId& barrier) const {
  std::vector<ProcessId> members;
  for (const int nspace : barrier.namespaces()) {
    const auto own = namespaces.find(nspace);
    if (own == namespaces.end()) continue;
    for (ProcessId id = own->second.first; id < own->second.end(); ++id) {
      if (barrier.holds(processes[id].id)) members.push_back(id);
    }
  }
  return members;
}

std::uint32_t Roster::attempt_at(BarrierId barrier) const {
  barrier.attempt = 0;
  const auto found = attempts.find(barrier);
  return found == attempts.end() ? 0 : found->second;
}

bool Roster::knows_any_of(const BarrierId& barrier) const {
  return std::ranges::any_of(barrier.namespaces(),
                             [&](int nspace) { return namespaces.contains(nspace); });
}

Cause Roster::accuse(const Process& process, CauseKind kind, int status,
                     std::string_view what) const {
  Cause cause{kind, status, concat(describe(process.id), " on ", printable(host_name), ' ', what),
              host_name, process.id};
  if (process.death) cause.death = *process.death;
  if (cause.death && cause.death->out_of_memory) {
    const bool is_victim = cause.death->pid != 0;
    cause.text += is_victim ? ": it ran out of memory" : ", just after a kill for memory";
  }
  return cause;
}

Absent Roster::absent_from(const BarrierId& barrier, Platform* platform, Time now) const {
  Absent absent;
  for (const ProcessId id : members_of(barrier)) {
    const Process& process = processes[id];
    const Wait* wait = process.entry_to(barrier);
    if (wait != nullptr && process.is_held_by(*wait)) {
      absent.longest_wait = std::max(absent.longest_wait, std::optional(now - wait->since));
    }
    const bool is_start = barrier.kind == WaitKind::start;
    if (is_start ? process.init_at || process.disowned : wait != nullptr) continue;
    if (casualties::is_excused(process, barrier)) continue;
    absent.ranks.add(process.id);
    if (absent.details.size() == Absent::max_details) continue;
    std::string detail = concat(describe(process.id), " on ", printable(host_name), ": ");
    if (!process.started) {
      detail += "not started yet";
    } else {
      append(detail, "pid ", process.pid);
      if (platform != nullptr) append(detail, ", ", platform->process_state(process.pid));
      if (process.active_in(barrier.protocol, barrier.generation) == nullptr) {
        detail += ", has not initialised";
      }
      if (const Wait* other = process.current_wait()) append(detail, ", in ", describe(other->in));
    }
    absent.details.push_back(std::move(detail));
  }
  return absent;
}

}  // namespace upmi::engine
