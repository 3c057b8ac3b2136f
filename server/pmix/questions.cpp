#include "server/pmix/questions.hpp"

#include <algorithm>

namespace upmi::pmix {

using engine::Outcome;
using engine::Patience;

void Questions::get(Connection& from, std::string_view message, const wire::Request& request) {
  const wire::Proc& proc = request.procs.front();
  const std::optional<int> nspace = namespace_number(job_, proc.nspace);
  if (!nspace || proc.rank >= max_ranks) return from.pass_on(std::string(message));
  const RankId id{*nspace, static_cast<int>(proc.rank)};
  Connection::Get& get = from.gets[wire::tag_of(message)] = {
      id, std::string(message), Patience::of(request.timeout), io::monotonic_now()};
  if (!request.may_wait || id == from.rank) return from.pass_on(get.message);

  const engine::Process* neighbour = engine_.roster().find(id);
  if (neighbour != nullptr && id.nspace == from.rank.nspace) {
    // libpmix packs its reply to suit the reader's version.
    std::string question = concat(from.version, '\0', message.substr(wire::header_size));
    if (const std::string* known = from.library->replies.find(question)) {
      from.gets.erase(wire::tag_of(message));
      return from.client.send(wire::with_body_of(message, *known));
    }
    get.for_others = from.library->replies.asked(std::move(question));
  }
  // libpmix keeps a short timeout well enough for an owner on this host.
  if (request.timeout && (neighbour == nullptr || !get.patience.polls)) {
    get.awaited_key = request.text + '\0';
    get.message = wire::for_libpmix(message, message);
  }
  if ((neighbour != nullptr ? from.library->committed : from.library->exchanged).contains(id)) {
    return from.pass_on(get.message);
  }
  // Programs rely on libpmix's limit for a neighbour's key that never comes. It has none only while
  // that owner has yet to connect, in a namespace that spans hosts.
  if (neighbour != nullptr && !request.timeout) {
    const engine::Namespace& its = engine_.roster().namespaces.at(*nspace);
    if (neighbour->on(Protocol::pmix).active() || its.local_size == its.size()) {
      get.patience.timeout = std::chrono::seconds{2};
    }
  }
  await_commit(from, wire::tag_of(message));
}

void Questions::await_commit(Connection& reader, std::uint32_t tag) {
  const Connection::Get& get = reader.gets.at(tag);
  Patience left = get.patience;
  if (left.timeout)
    *left.timeout = std::max(*left.timeout - (io::monotonic_now() - get.since), Duration{1});
  const engine::Read wanted{get.owner, reader.generation, false, get.commits_seen};
  open_[engine_.pmix().ask(reader.process, wanted, left)] = {reader.library, 0, reader.number, tag};
}

bool Questions::take_reply(Connection& to, std::string_view reply) {
  const auto get = to.gets.find(wire::tag_of(reply));
  if (get == to.gets.end()) return false;
  const int status = wire::status_of(reply, to.packing);
  const std::string& key = get->second.awaited_key;
  // For an owner on another host, libpmix succeeds with whatever that has committed so far.
  const bool missing = status == 0 ? reply.find(key) == std::string_view::npos
                                   : status == static_cast<int>(wire::Status::not_found) ||
                                         status == static_cast<int>(wire::Status::timeout);
  if (missing && !key.empty() && to.in_session) {
    await_commit(to, get->first);
    return true;
  }
  auto& pending = get->second.for_others;
  if (pending && status == 0 && !missing) to.library->replies.keep(std::move(*pending), reply);
  to.gets.erase(get);
  return false;
}

const Connection* Questions::reader_of(const Library& library, const RankId& owner) const {
  for (const auto& [number, connection] : connections_) {
    const auto is_of_owner = [&](const auto& get) { return get.second.owner == owner; };
    if (connection.library == &library && connection.in_session &&
        std::ranges::any_of(connection.gets, is_of_owner)) {
      return &connection;
    }
  }
  return nullptr;
}

void Questions::ask(Library& library, Asked asked) {
  const engine::Process* asker = engine_.roster().find(asked.asker);
  if (auto* read = std::get_if<engine::Read>(&asked.question)) {
    const Connection* reader = reader_of(library, read->owner);
    asker = reader == nullptr ? nullptr : &engine_.process(reader->process);
    if (reader != nullptr) read->generation = reader->generation;
  }
  if (asker == nullptr) return library.send(engine::Answer{0, asked.call, Outcome::not_found});
  const auto ticket =
      engine_.pmix().ask(asker->index, std::move(asked.question), Patience::of(asked.timeout));
  open_[ticket] = {&library, asked.call};
}

void Questions::answer(engine::Answer answer) {
  const auto found = open_.extract(answer.ticket);
  if (found.empty()) return;
  Open& open = found.mapped();
  if (open.connection == 0) {
    answer.ticket = open.call;
    return open.library->send(std::move(answer));
  }
  const auto connection = connections_.find(open.connection);
  if (connection == connections_.end()) return;
  Connection& reader = connection->second;
  const auto get = reader.gets.find(open.tag);
  if (get == reader.gets.end()) return;
  if (answer.outcome == Outcome::done) {
    get->second.commits_seen = answer.commits;
    reader.library->exchanged.add(get->second.owner);
    return reader.pass_on(get->second.message);
  }
  reader.reply(get->second.message, answer.outcome == Outcome::timed_out ? wire::Status::timeout
                                                                         : wire::Status::not_found);
  reader.gets.erase(get);
}

void Questions::forget(const Library& library) {
  std::erase_if(open_, [&](const auto& each) { return each.second.library == &library; });
}

}  // namespace upmi::pmix
