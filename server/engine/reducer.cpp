#include "server/engine/reducer.hpp"

#include <algorithm>
#include <iterator>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"
#include "server/engine/tracker.hpp"
#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {
namespace {

template <class Sequence>
void join(Sequence& into, Sequence& from) {
  if (into.empty()) return into.swap(from);
  into.insert(into.end(), std::make_move_iterator(from.begin()),
              std::make_move_iterator(from.end()));
}

void join_lines(std::vector<std::string>& into, std::vector<std::string>& from) {
  join(into, from);
  if (into.size() > Absent::max_details) into.resize(Absent::max_details);
}

void join_answer(Absent& into, Absent& from) {
  into.ranks.add(from.ranks);
  into.longest_wait = std::max(into.longest_wait, from.longest_wait);
  join_lines(into.details, from.details);
}

void join_answer(Headcount& into, Headcount& from) {
  into.anyone_at_work |= from.anyone_at_work;
  into.steps += from.steps;
  if (from.stuck && (!into.stuck || from.stuck->rank < into.stuck->rank)) {
    into.stuck = std::move(from.stuck);
  }
}

void join_answer(Launched& into, Launched& from) {
  if (into.error.empty()) into.error = std::move(from.error);
}

void join_answer(AllExited& /*into*/, AllExited& /*from*/) {}

void join_answer(Idle& /*into*/, Idle& /*from*/) {}

void join_summary(Summary& into, Summary& from) {
  if (from.suspect &&
      (!into.suspect || rules::outranks_across_hosts(*from.suspect, *into.suspect))) {
    into.suspect = std::move(from.suspect);
  }
  into.absent.add(from.absent);
  for (const Killed& each : from.killed) {
    killed_like(into.killed, each).add(each.ranks);
  }
  join_lines(into.remarks, from.remarks);
  join(into.ranks, from.ranks);
  into.any_started |= from.any_started;
}

}  // namespace

RankSet& killed_like(std::vector<Killed>& killed, const Killed& kind) {
  for (Killed& each : killed) {
    if (each.nspace == kind.nspace && each.waiting_in == kind.waiting_in &&
        each.within_grace == kind.within_grace) {
      return each.ranks;
    }
  }
  killed.push_back({kind.nspace, kind.waiting_in, kind.within_grace});
  return killed.back().ranks;
}

Reducer::Reducer(const TreeShape& tree, const Roster& roster)
    : tree_(tree), roster_(roster), branches_(1 + tree.child_count(roster.host)) {
  add_namespace(roster.namespaces.at(0));
}

std::vector<Up> Reducer::merge(int branch, Up message) {
  std::vector<Up> ready;
  if (lost_.contains(branch)) return ready;
  std::visit(Overloaded{
                 [&](Waiting& waiting) { merge_waiting(std::move(waiting), ready); },
                 [&](Arrived& arrived) { merge_arrival(branch, std::move(arrived), ready); },
                 [&](Departure& departure) {
                   OpenBarrier* open = find_open(departure.missed);
                   if (open != nullptr && !std::exchange(open->doomed, true)) {
                     ready.emplace_back(std::move(departure));
                   }
                 },
                 [&](Fault& fault) {
                   if (is_news(fault)) ready.emplace_back(std::move(fault));
                 },
                 [&](Remark& remark) {
                   if (topics_.insert(remark.topic).second) ready.emplace_back(std::move(remark));
                 },
                 [&](Absent& each) { merge_answer(branch, each.serial, each); },
                 [&](Headcount& each) { merge_answer(branch, each.serial, each); },
                 [&](Launched& each) { merge_answer(branch, each.nspace, each); },
                 [&](AllExited& each) { merge_answer(branch, each.nspace, each); },
                 [&](Idle& each) { merge_answer(branch, static_cast<int>(each.respite), each); },
                 [&](Frozen& /*frozen*/) { frozen_.heard.insert(branch); },
                 [&](Summary& summary) {
                   if (summary_.heard.insert(branch).second) join_summary(summary_.merged, summary);
                 },
                 [&](auto& other) { ready.emplace_back(std::move(other)); },
             },
             message);
  pass_on_complete_rounds(ready);
  return ready;
}

std::vector<Up> Reducer::lose(int branch) {
  std::vector<Up> ready;
  lost_.insert(branch);
  pass_on_complete_rounds(ready);
  return ready;
}

// The first fault of each kind is all that the judge can use, but for a few more to announce.
bool Reducer::is_news(const Fault& fault) {
  const int wanted = fault.ends_job ? 1 : limits::announced_failures + 1;
  int& passed_on = faults_[{fault.cause.kind, fault.ends_job}];
  if (passed_on == wanted) return false;
  ++passed_on;
  return true;
}

Reducer::OpenBarrier* Reducer::find_open(const BarrierId& barrier) {
  if (roster_.is_stale(barrier)) return nullptr;
  const auto [open, is_new] = barriers_.try_emplace(barrier);
  if (is_new) open->second.expected = branches_of(barrier).size();
  return &open->second;
}

void Reducer::add_branch_of(int host, std::set<int>& branches) const {
  const int next = host == roster_.host ? host : tree_.next_hop(roster_.host, host);
  if (next >= 0) branches.insert(next);
}

void Reducer::add_namespace(const Namespace& nspace) {
  std::set<int>& branches = branches_by_namespace_[nspace.plan.id];
  for (const int host : nspace.plan.placement.hosts()) add_branch_of(host, branches);
  ever_used_.insert(branches.begin(), branches.end());
}

// The judge dooms a barrier with members in a forgotten namespace, so those need no counting.
std::set<int> Reducer::branches_of(const BarrierId& barrier) const {
  const auto& known = branches_by_namespace_;
  if (barrier.is_whole()) {
    return known.contains(barrier.nspace) ? known.at(barrier.nspace) : std::set<int>{};
  }
  std::set<int> branches;
  for (const auto& [id, ranks] : barrier.members) {
    if (!known.contains(id)) continue;
    const Namespace& nspace = roster_.namespaces.at(id);
    if (ranks == RankSet::below(nspace.size())) {
      branches.insert(known.at(id).begin(), known.at(id).end());
      continue;
    }
    for (const auto& [first, last] : ranks.ranges()) {
      for (int rank = std::max(first, 0); rank <= std::min(last, nspace.size() - 1); ++rank) {
        add_branch_of(nspace.plan.placement.host_of(rank), branches);
      }
    }
  }
  return branches;
}

void Reducer::merge_waiting(Waiting waiting, std::vector<Up>& ready) {
  OpenBarrier* open = find_open(waiting.barrier);
  if (open == nullptr || (open->announced && (open->has_timeout || !waiting.timeout))) return;
  open->announced = true;
  open->has_timeout = waiting.timeout.has_value();
  ready.emplace_back(std::move(waiting));
}

void Reducer::merge_arrival(int branch, Arrived arrived, std::vector<Up>& ready) {
  OpenBarrier* open = find_open(arrived.barrier);
  if (open == nullptr) return;
  Contribution& data = open->data;
  if (data.size() + arrived.data.size() > limits::store) {
    ready.emplace_back(Fault{store_overflow("the way between hosts")});
    return;
  }
  open->heard.insert(branch);
  join(data.puts, arrived.data.puts);
  join(data.ring, arrived.data.ring);
  join(data.pmix, arrived.data.pmix);
  if (open->heard.size() < open->expected) return;
  ready.emplace_back(Arrived{arrived.barrier, std::move(data)});
  barriers_.erase(arrived.barrier);
}

void Reducer::drop_what_is_over() {
  std::erase_if(barriers_, [&](const auto& each) {
    return roster_.is_stale(each.first) || !roster_.knows_any_of(each.first);
  });
  std::erase_if(branches_by_namespace_,
                [&](const auto& each) { return !roster_.namespaces.contains(each.first); });
}

template <class Message>
void Reducer::merge_answer(int branch, std::int64_t serial, Message message) {
  Round<Message>& round = std::get<Rounds<Message>>(rounds_)[serial];
  if (round.heard.empty()) {
    round.merged = std::move(message);
  } else {
    join_answer(round.merged, message);
  }
  round.heard.insert(branch);
}

template <class Message>
bool Reducer::complete(Round<Message>& round, std::vector<Up>& ready) {
  if (round.passed_on || round.heard.empty()) return false;
  round.heard.insert(lost_.begin(), lost_.end());
  if (round.heard.size() < branches_) return false;
  round.passed_on = true;
  ready.emplace_back(std::move(round.merged));
  return true;
}

void Reducer::pass_on_complete_rounds(std::vector<Up>& ready) {
  const auto pass_on = [&](auto& rounds) {
    for (auto each = rounds.begin(); each != rounds.end();) {
      each = complete(each->second, ready) ? rounds.erase(each) : std::next(each);
    }
  };
  std::apply([&](auto&... rounds) { (pass_on(rounds), ...); }, rounds_);
  complete(frozen_, ready);
  complete(summary_, ready);
}

}  // namespace upmi::engine
