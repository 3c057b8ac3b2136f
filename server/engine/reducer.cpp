#include "server/engine/reducer.hpp"

#include <algorithm>

#include "server/engine/limits.hpp"
#include "server/engine/tracker.hpp"

namespace upmi::engine {

Reducer::Reducer(const TreeShape& tree, const Roster& roster)
    : tree_(tree),
      roster_(roster),
      living_(tree.self_and_children(roster.host)),
      summary_(std::in_place, Summary{}, living_) {
  add_namespace(roster.namespaces.at(0));
}

std::vector<Up> Reducer::merge(int branch, Up message) {
  std::vector<Up> ready;
  if (!living_.contains(branch)) return ready;
  const Overloaded by_kind{
      [&](Waiting& waiting) {
        OpenBarrier* open = find_open(waiting.barrier);
        if (open == nullptr || (open->announced && (open->has_timeout || !waiting.timeout))) return;
        open->announced = true;
        open->has_timeout = waiting.timeout.has_value();
        ready.emplace_back(std::move(waiting));
      },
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
      [&](Frozen& each) { merge_answer(branch, 0, each); },
      [&](OutputChecked& each) { merge_answer(branch, 0, each); },
      [&](Summary& each) {
        if (summary_) summary_->add(branch, std::move(each));
      },
      [&](auto& other) { ready.emplace_back(std::move(other)); },
  };
  std::visit(by_kind, message);
  pass_on_complete_rounds(ready);
  return ready;
}

std::vector<Up> Reducer::lose(int branch) {
  living_.erase(branch);
  const auto give_up_in = [&](auto& rounds) {
    for (auto& [round, answers] : rounds) answers.give_up_on(branch);
  };
  std::apply([&](auto&... rounds) { (give_up_in(rounds), ...); }, rounds_);
  if (summary_) summary_->give_up_on(branch);
  std::vector<Up> ready;
  pass_on_complete_rounds(ready);
  return ready;
}

// Of the faults that end a job, the root can use only the first of each kind.
bool Reducer::is_news(const Fault& fault) {
  const Reaction reaction = reaction_to(fault.fact, roster_.policy);
  if (reaction == Reaction::announce || reaction == Reaction::outlive) return true;
  const int wanted = reaction == Reaction::tolerate ? limits::announced_failures + 1 : 1;
  int& passed_on = faults_passed_on_[{fault.fact, fault.cause.kind}];
  if (passed_on == wanted) return false;
  ++passed_on;
  return true;
}

Reducer::OpenBarrier* Reducer::find_open(const BarrierId& barrier) {
  if (roster_.is_stale(barrier)) return nullptr;
  auto open = barriers_.find(barrier);
  if (open == barriers_.end()) {
    open = barriers_.emplace(barrier, OpenBarrier{{Arrived{barrier}, branches_of(barrier)}}).first;
  }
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

void Reducer::merge_arrival(int branch, Arrived arrived, std::vector<Up>& ready) {
  OpenBarrier* open = find_open(arrived.barrier);
  if (open == nullptr) return;
  Arrived& merged = open->arrivals.merged();
  if (merged.data.size() + arrived.data.size() > limits::store) {
    ready.emplace_back(Fault{Fact::store_overflowed, store_overflow("the way between hosts")});
    return;
  }
  open->arrivals.add(branch, std::move(arrived));
  if (!open->arrivals.is_complete()) return;
  auto complete = barriers_.extract(merged.barrier);
  ready.emplace_back(std::move(complete.mapped().arrivals.merged()));
}

void Reducer::drop_what_is_over() {
  std::erase_if(barriers_, [&](const auto& each) {
    return roster_.is_stale(each.first) || !roster_.knows_any_of(each.first);
  });
  std::erase_if(branches_by_namespace_,
                [&](const auto& each) { return !roster_.namespaces.contains(each.first); });
}

template <class Message>
void Reducer::merge_answer(int branch, std::int64_t round, Message& answer) {
  auto& rounds = std::get<Rounds<Message>>(rounds_);
  if (const auto open = rounds.find(round); open != rounds.end()) {
    return open->second.add(branch, std::move(answer));
  }
  // The first answer opens the round.
  rounds.emplace(round, Gather(std::move(answer), living_)).first->second.give_up_on(branch);
}

void Reducer::pass_on_complete_rounds(std::vector<Up>& ready) {
  const auto pass_on = [&](auto& rounds) {
    for (auto each = rounds.begin(); each != rounds.end();) {
      if (each->second.is_complete()) {
        ready.emplace_back(std::move(each->second.merged()));
        each = rounds.erase(each);
      } else {
        ++each;
      }
    }
  };
  std::apply([&](auto&... rounds) { (pass_on(rounds), ...); }, rounds_);
  if (!summary_ || !summary_->is_complete()) return;
  ready.emplace_back(std::move(summary_->merged()));
  summary_.reset();
}

}  // namespace upmi::engine
