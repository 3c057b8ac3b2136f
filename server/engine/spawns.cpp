#include "server/engine/spawns.hpp"

#include <algorithm>

#include "server/engine/limits.hpp"

namespace upmi::engine {
namespace {

std::optional<std::string> flaw_of(const Spawn& wanted) {
  std::int64_t ranks = 0;
  for (const Program& program : wanted.programs) {
    if (program.argv.empty() || program.argv.front().empty()) return "the request names no program";
    if (program.count < 1) return "the request has no number of ranks";
    ranks += program.count;
  }
  if (ranks == 0) return "the request names no program";
  std::string_view rest = wanted.initial_keys;
  while (const auto record = wire::fast::take_record(rest)) {
    if (!limits::fit(record->key, record->value)) {
      return concat("the limits are ", limits::key, " bytes for a key and ", limits::value,
                    " for a value");
    }
  }
  if (ranks > limits::spawned_ranks) {
    return concat("one spawn starts at most ", limits::spawned_ranks, " ranks");
  }
  return std::nullopt;
}

std::string_view name_of(std::string_view variable) { return take_until(variable, '='); }

// A child starts from its parent's directory, wishes, and the variables of its parent's options.
void inherit(Program& child, const Program& parent) {
  child.wishes = parent.wishes.for_children();
  if (!child.directory.starts_with('/') && !parent.directory.empty()) {
    child.directory = concat(parent.directory, '/', child.directory);
  }
  std::set<std::string_view> replaced;
  for (const std::string& own : child.environment) replaced.insert(name_of(own));
  std::vector<std::string> kept = parent.environment;
  std::erase_if(kept, [&](const std::string& each) { return replaced.contains(name_of(each)); });
  child.environment.insert(child.environment.begin(), kept.begin(), kept.end());
}

}  // namespace

void Spawns::spawn(const Request& request, Spawn wanted, OpenBarriers& barriers) {
  if (const auto flaw = flaw_of(wanted)) return refuse(request, *flaw);
  const auto parents = roster_.namespaces.find(request.asker.nspace);
  if (parents == roster_.namespaces.end() || !running_.contains(request.asker.nspace) ||
      request.asker.rank < 0 || request.asker.rank >= parents->second.size()) {
    return refuse(request, "that rank has exited");
  }
  const NamespacePlan& parents_plan = parents->second.plan;
  const Program& parent =
      parents_plan.programs.at(appnum_of(parents_plan.programs, request.asker.rank));
  for (Program& program : wanted.programs) inherit(program, parent);

  Placement placement;
  const int parents_host = parents_plan.placement.host_of(request.asker.rank);
  if (const auto flaw = slots_.take(wanted.programs, parents_host, placement)) {
    return refuse(request, *flaw);
  }
  for (const std::string& key : wanted.unheeded) mention_once(key);
  const int id = ++last_id_;
  running_.emplace(id, placement);
  launching_.emplace(id, request);
  NamespacePlan plan{id,
                     std::move(placement),
                     std::move(wanted.programs),
                     request.asker,
                     std::move(wanted.parents_kvsname),
                     wanted.pmix_generation,
                     std::move(wanted.initial_keys),
                     wanted.awaited};
  if (plan.awaited) {
    barriers.watch_start(plan);
    unconnected_.emplace(id, request.asker);
  }
  outbox_.down.emplace_back(Launch{std::move(plan)});
}

void Spawns::mention_once(const std::string& key) {
  constexpr std::size_t most_mentioned = 32;
  if (mentioned_.size() == most_mentioned || !mentioned_.insert(key).second) return;
  outbox_.actions.emplace_back(Notice{concat(
      "a spawn's info key ", quote(key), " has no effect; upmi heeds wdir, path, host and hosts")});
}

// MPI libraries drop the reason.
void Spawns::refuse(const Request& request, const std::string& why) {
  std::string text = concat("a spawn by ", describe(request.asker), " failed: ", why);
  const auto parents = running_.find(request.asker.nspace);
  if (std::get<Spawn>(request.question).fails_only_at_root && parents != running_.end() &&
      parents->second.size > 1) {
    return outbox_.report(Fact::start_failed,
                          {CauseKind::not_started, 1,
                           text + "; this MPI would leave the other ranks waiting, so the job ends",
                           "", request.asker});
  }
  outbox_.actions.emplace_back(Notice{std::move(text)});
  outbox_.down.emplace_back(request.answer(Outcome::refused, why));
}

void Spawns::hear(const Launched& launched, const Members& casualties) {
  const auto open = launching_.extract(launched.nspace);
  if (open.empty()) return;
  if (!launched.error.empty()) {
    outbox_.down.emplace_back(Disown{launched.nspace});
    return refuse(open.mapped(), launched.error);
  }
  if (casualties.contains(open.mapped().asker)) disown_if_unconnected(launched.nspace);
  Answer answer = open.mapped().answer(Outcome::done);
  answer.nspace = launched.nspace;
  outbox_.down.emplace_back(std::move(answer));
}

void Spawns::hear(const AllExited& all_exited) {
  const auto finished = running_.extract(all_exited.nspace);
  if (finished.empty()) return;
  unconnected_.erase(all_exited.nspace);
  const Placement& placement = finished.mapped();
  for (const int host : placement.hosts()) slots_.give_back(host, placement.count_on(host));
  // The slots of casualties had been given back already.
  for (const auto& [host, count] : vacated_[all_exited.nspace]) slots_.give_back(host, -count);
  vacated_.erase(all_exited.nspace);
  // The job's own ranks are needed for its report.
  if (all_exited.nspace != 0) finished_.push_back(all_exited.nspace);
}

void Spawns::hear(const Casualty& casualty) {
  const RankId& dead = casualty.rank;
  const auto own = running_.find(dead.nspace);
  if (own == running_.end() || dead.rank < 0 || dead.rank >= own->second.size) return;
  const int host = own->second.host_of(dead.rank);
  ++vacated_[dead.nspace][host];
  slots_.give_back(host, 1);
  for (const auto& [nspace, parent] : std::map(unconnected_)) {
    if (parent == dead) disown_if_unconnected(nspace);
  }
}

void Spawns::note_release(const BarrierId& barrier) {
  if (barrier.kind != WaitKind::connect) return;
  for (const int nspace : barrier.namespaces()) unconnected_.erase(nspace);
}

// A namespace that is still launching is left until its hosts have answered.
void Spawns::disown_if_unconnected(int nspace) {
  if (!launching_.contains(nspace) && unconnected_.erase(nspace) > 0)
    outbox_.down.emplace_back(Disown{nspace});
}

void Spawns::forget_some(OpenBarriers& barriers) {
  const auto is_running = [&](int nspace) { return running_.contains(nspace); };
  for (std::size_t i = 0; i + limits::finished_namespaces < finished_.size();) {
    const int nspace = finished_[i];
    if (launching_.contains(nspace) || barriers.joins(nspace, is_running)) {
      ++i;
      continue;
    }
    barriers.drop_those_of(nspace);
    outbox_.down.emplace_back(Forget{nspace});
    finished_.erase(finished_.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

std::optional<RankId> Spawns::forgotten_member_of(const BarrierId& barrier,
                                                  const Members& casualties) const {
  for (const auto& [nspace, ranks] : barrier.members) {
    const bool known =
        nspace == 0 || running_.contains(nspace) || std::ranges::count(finished_, nspace) > 0;
    if (known) continue;
    Members forgotten;
    forgotten.add(nspace, ranks);
    const auto is_missed = [&](const RankId& rank) { return !casualties.contains(rank); };
    if (const auto missed = forgotten.find_if(is_missed)) return missed;
  }
  return std::nullopt;
}

}  // namespace upmi::engine
