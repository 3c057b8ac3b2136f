// How two answers to the same question become one.
#include "server/engine/messages.hpp"

#include <algorithm>
#include <iterator>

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

}  // namespace

void Arrived::add(Arrived other) {
  join(data.puts, other.data.puts);
  join(data.ring, other.data.ring);
  join(data.pmix, other.data.pmix);
}

void Absent::add(Absent other) {
  ranks.add(other.ranks);
  longest_wait = std::max(longest_wait, other.longest_wait);
  join_lines(details, other.details);
}

void Headcount::add(Headcount other) {
  anyone_at_work |= other.anyone_at_work;
  steps += other.steps;
  if (other.stuck && (!stuck || other.stuck->rank < stuck->rank)) stuck = std::move(other.stuck);
}

void Launched::add(Launched other) {
  if (error.empty()) error = std::move(other.error);
}

RankSet& Summary::killed_like(const Killed& kind) {
  for (Killed& each : killed) {
    if (each.nspace == kind.nspace && each.waiting_in == kind.waiting_in &&
        each.within_grace == kind.within_grace) {
      return each.ranks;
    }
  }
  killed.push_back({kind.nspace, kind.waiting_in, kind.within_grace});
  return killed.back().ranks;
}

void Summary::note_raiser(std::optional<Suspect> raiser) {
  if (raiser && (!first_to_raise || raiser->exception < first_to_raise->exception)) {
    first_to_raise = std::move(raiser);
  }
}

void Summary::add(Summary other) {
  note_raiser(std::move(other.first_to_raise));
  if (other.suspect && (!suspect || rules::outranks_across_hosts(*other.suspect, *suspect))) {
    suspect = std::move(other.suspect);
  }
  absent.add(other.absent);
  for (const Killed& each : other.killed) killed_like(each).add(each.ranks);
  join_lines(remarks, other.remarks);
  join(ranks, other.ranks);
  any_started |= other.any_started;
  join(tails, other.tails);
  std::erase_if(tails, [this](const RankTail& tail) {
    const auto is_of = [&](const auto& each) { return each && each->cause.rank == tail.rank; };
    return !tail.is_accused && !is_of(suspect) && !is_of(first_to_raise);
  });
}

void CallTimes::add(CallTimes other) {
  at_work = least(at_work, other.at_work);
  still_for = least(still_for, other.still_for);
  any_unconfirmed |= other.any_unconfirmed;
  any_awaits_peer |= other.any_awaits_peer;
  any_in_torch |= other.any_in_torch;
  if (torch_doubt.empty()) torch_doubt = std::move(other.torch_doubt);
  if (other.longest && (!longest || other.longest->age > longest->age)) {
    longest = std::move(other.longest);
  }
  if (other.obstacle && (!obstacle || other.obstacle->is_chosen)) {
    obstacle = std::move(other.obstacle);
  }
}

void StackReport::add(StackReport other) {
  where.add(std::move(other.where));
  calls.add(std::move(other.calls));
  silent_hosts.add(other.silent_hosts);
}

}  // namespace upmi::engine
