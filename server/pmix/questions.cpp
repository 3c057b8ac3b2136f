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
  from.reads[wire::tag_of(message)] = id;
  const engine::Process* owner = engine_.roster().find(id);
  if (owner == nullptr || !request.may_wait || id == from.rank ||
      from.library->committed.contains(id)) {
    return from.pass_on(std::string(message));
  }
  // Programs rely on libpmix's limit for a key that never comes. It has none only while an owner
  // has yet to connect, in a namespace that spans hosts.
  constexpr std::chrono::seconds libpmixs_limit{2};
  const engine::Namespace& its = engine_.roster().namespaces.at(*nspace);
  Patience patience = Patience::of(request.timeout);
  if (!patience.timeout && (owner->on(Protocol::pmix).active() || its.local_size == its.size())) {
    patience.timeout = libpmixs_limit;
  }
  const auto ticket = engine_.pmix_ask(from.process, engine::Read{id, from.generation}, patience);
  open_[ticket] = {from.library, 0, from.number, std::string(message)};
}

const Connection* Questions::reader_of(const Library& library, const RankId& owner) const {
  for (const auto& [number, connection] : connections_) {
    const auto is_of_owner = [&](const auto& read) { return read.second == owner; };
    if (connection.library == &library && connection.in_session &&
        std::ranges::any_of(connection.reads, is_of_owner)) {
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
      engine_.pmix_ask(asker->index, std::move(asked.question), Patience::of(asked.timeout));
  open_[ticket] = {&library, asked.call};
}

void Questions::answer(engine::Answer answer) {
  const auto found = open_.extract(answer.ticket);
  if (found.empty()) return;
  Open& open = found.mapped();
  if (open.message.empty()) {
    answer.ticket = open.call;
    return open.library->send(std::move(answer));
  }
  const auto connection = connections_.find(open.connection);
  if (connection == connections_.end()) return;
  if (answer.outcome == Outcome::done) return connection->second.pass_on(std::move(open.message));
  connection->second.reads.erase(wire::tag_of(open.message));
  connection->second.reply(open.message, answer.outcome == Outcome::timed_out
                                             ? wire::Status::timeout
                                             : wire::Status::not_found);
}

void Questions::forget(const Library& library) {
  std::erase_if(open_, [&](const auto& each) { return each.second.library == &library; });
}

}  // namespace upmi::pmix
