// Gets of another rank's data, and the commits that they wait for.
//
// libpmix would wait for the owner where the engine cannot see it, and would put all readers of one
// owner under one timeout. So a get is held here until the engine says that the owner has
// committed. Only then does libpmix see the get.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "server/pmix/server.hpp"

namespace upmi::pmix {

// Knows whose data one server has, and keeps Connection::gets and Connection::commits. Only its
// Generation calls it.
class Reads {
 public:
  Reads(const Context& context, Server& server, std::uint32_t generation)
      : context_(context), server_(server), generation_(generation) {}

  void commit(Connection& from, const wire::Request& request);
  void get(Connection& from, const wire::Request& request);
  // Call with each of libpmix's replies. Returns false if the rank is not to get it.
  bool may_deliver(Connection& to, std::string_view reply);
  // The engine's answer to a get that is held.
  bool has_asked(std::uint64_t ticket) const { return held_.contains(ticket); }
  void answer(const engine::Answer& answer);
  // A rank that has a get of `owner` open, or null. libpmix does not say for whom it asks.
  const engine::Process* reader_of(const RankId& owner) const;

  // Another host wants the data of a rank on this host. Returns false if libpmix has none.
  bool fetch(const engine::Request& request);
  void fetched(engine::Answer answer);
  bool is_fetching() const { return !fetches_.empty(); }

  // libpmix has been given the data of the barrier's members.
  void note_exchange(const BarrierId& barrier);
  void drop_namespace(int nspace);

 private:
  void await_commit(Connection& reader, std::uint32_t tag);

  const Context& context_;
  Server& server_;
  std::uint32_t generation_;
  Members committed_;  // Ranks of this host whose data libpmix has.
  Members exchanged_;  // Ranks of other hosts whose data it has, or can fetch without a wait.
  KnownReplies known_;
  // The reader's token and the get's tag, by the engine's ticket.
  std::map<std::uint64_t, std::pair<std::uint32_t, std::uint32_t>> held_;
  std::set<std::pair<int, std::uint64_t>> fetches_;  // The asker's host and ticket.
};

}  // namespace upmi::pmix
