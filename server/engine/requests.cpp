#include "server/engine/requests.hpp"

#include <algorithm>

#include "server/engine/casualties.hpp"
#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

std::uint64_t Requests::ask(Process& asker, Protocol protocol, Question question,
                            Patience patience) {
  Request request{roster_.host, ++tickets_, asker.id, std::move(question), patience};
  open_[request.ticket] = {asker.id, protocol, patience.polls};
  if (auto wait = request.wait()) asker.waits.push_back({*wait, outbox_.now, request.ticket});
  ++roster_.steps;
  outbox_.up.emplace_back(std::move(request));
  // A program can ask and leave before libpmix has passed its question on.
  if (protocol == Protocol::pmix && !asker.on(protocol).open()) note_left(asker);
  if (!roster_.casualties.empty()) check_lookups(asker);
  return tickets_;
}

void Requests::check_lookups(const Process& asker) {
  for (const Wait& wait : asker.waits) {
    if (const auto dead = casualties::breaks_lookup(roster_, asker, wait))
      outbox_.report(Fact::rank_deserted, rules::judge_wait(wait.in, *dead));
  }
}

std::optional<Protocol> Requests::take(const Answer& answer) {
  const auto open = open_.extract(answer.ticket);
  if (open.empty()) return std::nullopt;
  ++roster_.steps;
  const Process* found = roster_.find(open.mapped().asker);
  if (found == nullptr) return open.mapped().protocol;
  Process& asker = roster_.processes[found->index];
  const auto wait = std::ranges::find(asker.waits, answer.ticket, &Wait::ticket);
  if (wait == asker.waits.end()) return open.mapped().protocol;
  if (answer.outcome == Outcome::deserted && wait->in.kind == WaitKind::read &&
      !open.mapped().polls) {
    const auto& [nspace, owner] = *wait->in.members.begin();
    outbox_.report(Fact::rank_deserted,
                   rules::judge_wait(wait->in, {nspace, owner.ranges().front().first}));
    // An error would only make the asker fail too.
    return std::nullopt;
  }
  asker.waits.erase(wait);
  return open.mapped().protocol;
}

// A lookup that is left behind could use up a name that is meant for another. A read is left alone:
// libpmix may have joined other ranks' reads to it.
void Requests::note_left(Process& process) {
  std::erase_if(process.waits, [&](const Wait& wait) {
    if (wait.in.kind == WaitKind::lookup) {
      outbox_.up.emplace_back(Request{roster_.host, wait.ticket, process.id, Withdraw{}});
    }
    return wait.ticket != 0;
  });
  check_fetches(process.id);
}

void Requests::fetch(Request request) {
  ++roster_.steps;
  if (try_to_serve(request)) return;
  std::vector<HeldFetch>& held = held_[std::get<Read>(request.question).owner];
  // The judge answers one that times out.
  if (held.size() == held.capacity()) {
    std::erase_if(held, [&](const HeldFetch& each) { return each.until < outbox_.now; });
  }
  const auto timeout = request.patience.timeout;
  held.push_back({std::move(request), timeout ? outbox_.now + *timeout : never});
}

void Requests::check_fetches(const RankId& owner) {
  const auto held = held_.find(owner);
  if (held == held_.end()) return;
  ++roster_.steps;
  std::erase_if(held->second, [&](const HeldFetch& each) { return try_to_serve(each.request); });
  if (held->second.empty()) held_.erase(held);
}

bool Requests::try_to_serve(const Request& request) {
  const auto* read = std::get_if<Read>(&request.question);
  const Process* owner = read == nullptr ? nullptr : roster_.find(read->owner);
  if (owner == nullptr || owner->disowned) {
    outbox_.up.emplace_back(request.answer(Outcome::not_found));
    return true;
  }
  const Session& session = owner->on(Protocol::pmix);
  // Only libpmix remembers whether the rank committed in an earlier generation.
  const std::uint32_t commits = session.generation > read->generation    ? 1
                                : session.generation == read->generation ? session.commits
                                                                         : 0;
  const bool has_data = commits > read->commits_seen;
  if (has_data && read->with_data) {
    ++fetching_;
    outbox_.actions.emplace_back(FetchData{request});
  } else if (has_data) {
    Answer answer = request.answer(Outcome::done);
    answer.commits = commits;
    outbox_.up.emplace_back(std::move(answer));
  } else if (owner->has_left(Protocol::pmix, read->generation)) {
    outbox_.up.emplace_back(
        request.answer(owner->is_casualty ? Outcome::not_found : Outcome::deserted));
  } else {
    return false;
  }
  return true;
}

void Requests::fetched(Answer answer) {
  --fetching_;
  ++roster_.steps;
  outbox_.up.emplace_back(std::move(answer));
}

}  // namespace upmi::engine
