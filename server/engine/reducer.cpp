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

Reducer::Reducer(const TreeShape& tree, const Placement& placement, int host)
    : branches_(1 + tree.child_count(host)) {
  if (placement.count_on(host) > 0) ++branches_with_ranks_;
  for (int child = tree.first_child(host); child < tree.first_child(host + 1); ++child) {
    bool has_ranks = false;
    tree.walk(child, [&](int below) { has_ranks = has_ranks || placement.count_on(below) > 0; });
    if (has_ranks) ++branches_with_ranks_;
  }
}

std::vector<Up> Reducer::merge(int branch, Up message) {
  std::vector<Up> ready;
  if (lost_.contains(branch)) return ready;
  std::visit(Overloaded{
                 [&](Waiting& waiting) {
                   if (barriers_.try_emplace(waiting.barrier).second) ready.emplace_back(waiting);
                 },
                 [&](Arrived& arrived) { merge_arrival(branch, std::move(arrived), ready); },
                 [&](Departure& departure) {
                   if (departures_.note(departure)) ready.emplace_back(departure);
                 },
                 [&](Fault& fault) {
                   if (is_news(fault)) ready.emplace_back(std::move(fault));
                 },
                 [&](Remark& remark) {
                   if (topics_.insert(remark.topic).second) ready.emplace_back(std::move(remark));
                 },
                 [&](Absent& absent) {
                   Round<Absent>& round = roll_calls_[absent.serial];
                   round.heard.insert(branch);
                   round.merged.serial = absent.serial;
                   round.merged.ranks.add(absent.ranks);
                   round.merged.longest_wait =
                       std::max(round.merged.longest_wait, absent.longest_wait);
                   join_lines(round.merged.details, absent.details);
                 },
                 [&](AllExited& /*all_exited*/) { all_exited_.heard.insert(branch); },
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

// The first fault of each kind is all that the judge can use.
bool Reducer::is_news(const Fault& fault) {
  return faults_.emplace(fault.cause.kind, fault.ends_job).second;
}

void Reducer::merge_arrival(int branch, Arrived arrived, std::vector<Up>& ready) {
  Round<Arrived>& round = barriers_[arrived.barrier];
  Contribution& data = round.merged.data;
  if (data.size() + arrived.data.size() > limits::store) {
    ready.emplace_back(Fault{store_overflow("the way between hosts")});
    return;
  }
  round.heard.insert(branch);
  join(data.puts, arrived.data.puts);
  join(data.ring, arrived.data.ring);
  join(data.pmix, arrived.data.pmix);
  // A spawned namespace has one host.
  if (arrived.barrier.nspace == 0 && round.heard.size() < branches_with_ranks_) return;
  ready.emplace_back(Arrived{arrived.barrier, std::move(data)});
  barriers_.erase(arrived.barrier);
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
  for (auto each = roll_calls_.begin(); each != roll_calls_.end();) {
    each = complete(each->second, ready) ? roll_calls_.erase(each) : std::next(each);
  }
  complete(all_exited_, ready);
  complete(frozen_, ready);
  complete(summary_, ready);
}

}  // namespace upmi::engine
