#include "server/pmix/reads.hpp"

#include <algorithm>
#include <utility>

namespace upmi::pmix {

void Reads::commit(Connection& from, const wire::Request& request) {
  from.commits.insert(wire::tag_of(request.message));
  from.pass_on(request.message);
}

void Reads::get(Connection& from, const wire::Request& request) {
  const std::string_view message = request.message;
  const wire::Proc& proc = request.procs.front();
  const std::optional<int> nspace = namespace_number(context_.job.name, proc.nspace);
  if (!nspace || proc.rank >= max_ranks) return from.pass_on(message);
  const RankId owner{*nspace, static_cast<int>(proc.rank)};
  const std::uint32_t tag = wire::tag_of(message);
  OpenGet& get = from.gets[tag] = {owner, std::string(message),
                                   engine::Patience::of(request.timeout), io::monotonic_now()};
  if (!request.may_wait || owner == from.rank) return from.pass_on(message);

  const engine::Roster& roster = context_.engine.roster();
  const engine::Process* neighbour = roster.find(owner);  // Null if it is on another host.
  if (neighbour != nullptr && owner.nspace == from.rank.nspace) {
    // libpmix packs its reply to suit the reader's version.
    std::string question = concat(from.version, '\0', message.substr(wire::header_size));
    if (const std::string* known = known_.find(question)) {
      from.gets.erase(tag);
      return from.client.send(wire::with_body_of(message, *known));
    }
    get.for_others = known_.asked(std::move(question));
  }
  // libpmix keeps a short timeout well enough for a neighbour. The engine keeps all others.
  if (request.timeout && (neighbour == nullptr || !get.patience.polls)) {
    get.awaited_key = request.text;
    get.message = wire::for_libpmix(request, from.dialect);
  }
  if ((neighbour != nullptr ? committed_ : exchanged_).contains(owner)) {
    return from.pass_on(get.message);
  }
  // Programs rely on libpmix's limit of 2 s for a neighbour's key that never comes. libpmix has no
  // limit only while that neighbour has yet to connect, in a namespace that spans hosts.
  if (neighbour != nullptr && !request.timeout) {
    const engine::Namespace& its = roster.namespaces.at(owner.nspace);
    if (neighbour->on(Protocol::pmix).active() || its.local_size == its.size()) {
      get.patience.timeout = std::chrono::seconds{2};
    }
  }
  await_commit(from, tag);
}

void Reads::await_commit(Connection& reader, std::uint32_t tag) {
  const OpenGet& get = reader.gets.at(tag);
  engine::Patience left = get.patience;
  if (left.timeout) {
    left.timeout = std::max(*left.timeout - (io::monotonic_now() - get.since), Duration{1});
  }
  const engine::Read wanted{get.owner, generation_, false, get.commits_seen};
  held_[context_.engine.pmix().ask(reader.process, wanted, left)] = {reader.token, tag};
}

void Reads::answer(const engine::Answer& answer) {
  const auto [token, tag] = held_.extract(answer.ticket).mapped();
  const auto connection = context_.connections.find(token);
  if (connection == context_.connections.end() || !connection->second.gets.contains(tag)) return;
  Connection& reader = connection->second;
  OpenGet& get = reader.gets.at(tag);
  if (answer.outcome == engine::Outcome::done) {
    get.commits_seen = answer.commits;
    exchanged_.add(get.owner);
    return reader.pass_on(get.message);
  }
  const bool timed_out = answer.outcome == engine::Outcome::timed_out;
  reader.reply(get.message, timed_out ? wire::Status::timeout : wire::Status::not_found);
  reader.gets.erase(tag);
}

bool Reads::may_deliver(Connection& to, std::string_view reply) {
  using enum wire::Status;
  const std::uint32_t tag = wire::tag_of(reply);
  if (to.commits.erase(tag) > 0) {
    committed_.add(to.rank);
    known_.note_commit();
    if (to.in_session()) context_.engine.pmix().committed(to.process);
  }
  const auto found = to.gets.find(tag);
  if (found == to.gets.end()) return true;
  OpenGet& get = found->second;
  // When a get has had to wait, libpmix's server replies in its own packing, which a client before
  // libpmix 4 cannot read. The server has the data now, so it answers the same get at once, and in
  // the client's packing.
  const bool is_unreadable = wire::is_in_another_packing(reply, to.dialect);
  if (is_unreadable && to.in_session() && !std::exchange(get.is_repeated, true)) {
    to.pass_on(get.message);
    return false;
  }
  get.is_repeated = false;
  // If the repeated get has had to wait too, then the first reply did not have the key.
  const wire::Status status = is_unreadable ? not_found : wire::status_of(reply, to.dialect);
  // For an owner on another host, libpmix succeeds with whatever the owner has committed so far.
  const bool key_is_missing =
      !get.awaited_key.empty() &&
      (status == not_found || status == timeout ||
       (status == success && wire::lacks_key(reply, get.owner.rank, get.awaited_key, to.dialect)));
  if (key_is_missing && to.in_session()) {
    await_commit(to, tag);
    return false;
  }
  if (get.for_others && status == success && !key_is_missing) {
    known_.keep(std::move(*get.for_others), reply);
  }
  if (is_unreadable) to.reply(reply, status);
  to.gets.erase(found);
  return !is_unreadable;
}

const engine::Process* Reads::reader_of(const RankId& owner) const {
  const auto is_of_owner = [&](const auto& get) { return get.second.owner == owner; };
  for (const auto& [token, connection] : context_.connections) {
    if (connection.in_session() && connection.generation == generation_ &&
        std::ranges::any_of(connection.gets, is_of_owner)) {
      return &context_.engine.process(connection.process);
    }
  }
  return nullptr;
}

bool Reads::fetch(const engine::Request& request) {
  const RankId owner = std::get<engine::Read>(request.question).owner;
  if (!committed_.contains(owner)) return false;
  fetches_.emplace(request.host, request.ticket);
  server_.send(Fetch{owner, request.host, request.ticket});
  return true;
}

void Reads::fetched(engine::Answer answer) {
  if (fetches_.erase({answer.host, answer.ticket}) == 0) return;
  context_.engine.pmix().fetched(std::move(answer));
}

void Reads::note_exchange(const BarrierId& barrier) {
  const auto& namespaces = context_.engine.roster().namespaces;
  exchanged_.add(barrier.members);
  if (barrier.is_whole() && namespaces.contains(barrier.nspace)) {
    exchanged_.add(barrier.nspace, RankSet::below(namespaces.at(barrier.nspace).size()));
  }
}

void Reads::drop_namespace(int nspace) {
  committed_.remove(nspace);
  exchanged_.remove(nspace);
}

}  // namespace upmi::pmix
