#include "server/engine/lookout.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {
namespace {

// A host waits this much longer than each of its children does.
constexpr std::chrono::milliseconds level_margin{500};

bool lacks_lines(const Whereabouts& where) {
  return std::ranges::any_of(where.places, [](const Place& place) {
    return std::ranges::any_of(place.frames, [](const auto& frame) { return frame.build != 0; });
  });
}

int speaker_of(const Process& process) {
  const auto open = std::ranges::find_if(
      process.sessions, [](const Session& each) { return each.open() && each.speaker != 0; });
  return open == process.sessions.end() ? 0 : open->speaker;
}

}  // namespace

void Findings::add(Findings other) {
  at_work = least(at_work, other.at_work);
  still_for = least(still_for, other.still_for);
  any_unconfirmed |= other.any_unconfirmed;
  any_awaits_peer |= other.any_awaits_peer;
  if (other.longest && (!longest || other.longest->age > longest->age)) {
    longest = std::move(other.longest);
  }
  if (other.obstacle && (!obstacle || other.obstacle->is_chosen))
    obstacle = std::move(other.obstacle);
}

void Lookout::begin(const Look& look) {
  const int self = roster_.host;
  if (self != 0) outbox_.actions.emplace_back(ToParent{Looking{look.serial}});
  Round& round = rounds_[look.serial] = {now_, look.before_kill, {self}, {self}, {look.serial}};
  for (int child = tree_.first_child(self); child < tree_.first_child(self + 1); ++child) {
    round.unheard.insert(child);
  }
  begin_here(look, round);
  move_on();
}

void Lookout::begin_here(const Look& look, Round& round) {
  LookAt order{look};
  Findings& findings = round.merged.findings;
  for (const Process& process : roster_.processes) {
    if (process.disowned || !look.view.includes(process.id)) continue;
    if (look.timing && process.exit) continue;
    if (look.timing && !process.unfinalized()) {
      // It is before MPI_Init or after MPI_Finalize, so the watch need not touch it.
      findings.at_work = least(findings.at_work, std::optional(process.id));
    } else if (!process.running()) {
      round.merged.where.add({.activity = process.exit ? Activity::exited : Activity::not_started,
                              .host = roster_.host_name,
                              .ranks = Members(process.id)});
    } else {
      const Wait* wait = process.current_wait();
      order.subjects.push_back(
          {process.id, process.pid, speaker_of(process), wait ? describe(wait->in) : ""});
    }
  }
  outbox_.actions.emplace_back(std::move(order));
}

void Lookout::hear(int child, const Looking& looking) {
  const auto round = rounds_.find(looking.serial);
  if (round != rounds_.end()) round->second.looking.insert(child);
}

void Lookout::hear(int host, Sighting sighting) {
  const auto round = rounds_.find(sighting.serial);
  if (round == rounds_.end() || round->second.unheard.erase(host) == 0) return;
  Sighting& merged = round->second.merged;
  merged.where.add(std::move(sighting.where));
  merged.findings.add(std::move(sighting.findings));
  merged.silent_hosts.add(sighting.silent_hosts);
  move_on();
}

void Lookout::located(std::uint32_t serial, Whereabouts where) {
  const auto round = rounds_.find(serial);
  if (round == rounds_.end() || !round->second.locating_since) return;
  round->second.merged.where = std::move(where);
  outbox_.sighted.push_back(std::move(round->second.merged));
  rounds_.erase(round);
}

void Lookout::lose(int child) {
  lost_.insert(child);
  move_on();
}

bool Lookout::holds_kill() const {
  return std::ranges::any_of(rounds_, [&](const auto& each) {
    return each.second.before_kill && each.second.unheard.contains(roster_.host);
  });
}

void Lookout::hurry() { move_on(true); }

void Lookout::advance(Time real_now) {
  now_ = real_now;
  if (!rounds_.empty()) move_on();
}

Time Lookout::limit_for(int host, const Round& round) const {
  if (lost_.contains(host)) return round.began;
  if (!round.looking.contains(host)) return round.began + limits::look_begun;
  if (host == roster_.host) return round.began + limits::look + level_margin;
  const int levels_below = tree_.depth_of(tree_.hosts - 1) - tree_.depth_of(host);
  const Duration locating = roster_.host == 0 ? limits::locate : Duration{};
  return round.began + limits::look + locating + level_margin * (2 + levels_below);
}

Time Lookout::deadline_of(const Round& round) const {
  Time soonest = round.locating_since ? *round.locating_since + limits::locate : never;
  for (const int host : round.unheard) soonest = std::min(soonest, limit_for(host, round));
  return soonest;
}

Time Lookout::deadline() const {
  Time soonest = never;
  for (const auto& each : rounds_) soonest = std::min(soonest, deadline_of(each.second));
  return soonest;
}

void Lookout::give_up_on(int host, Round& round) const {
  RankSet silent;
  if (host == roster_.host) {
    silent.add(host);
  } else {
    tree_.walk(host, [&](int each) { silent.add(each); });
  }
  round.merged.silent_hosts.add(silent);
}

void Lookout::move_on(bool hurried) {
  for (auto each = rounds_.begin(); each != rounds_.end();) {
    each = move_on(each->second, hurried) ? rounds_.erase(each) : std::next(each);
  }
}

bool Lookout::move_on(Round& round, bool hurried) {
  std::erase_if(round.unheard, [&](int host) {
    const bool late = hurried || now_ >= limit_for(host, round);
    if (late) give_up_on(host, round);
    return late;
  });
  if (!round.unheard.empty()) return false;

  // Only a few hosts read the program's debugging information, and they do so after the merge. The
  // root is not enough, since it may lack the program.
  Whereabouts& where = round.merged.where;
  if (!round.locating_since && tree_.depth_of(roster_.host) <= 1 && lacks_lines(where)) {
    round.locating_since = now_;
    outbox_.actions.emplace_back(Locate{round.merged.serial, where});
  }
  if (round.locating_since) {
    if (!hurried && now_ < deadline_of(round)) return false;
    where.note(
        {"lines", concat("looking up lines took too long on ", printable(roster_.host_name))});
  }
  outbox_.sighted.push_back(std::move(round.merged));
  return true;
}

}  // namespace upmi::engine
