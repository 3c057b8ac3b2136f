// Fences, connects and groups. Each request is held here, and the engine decides when it is over.
//
// libpmix never sees a collective that lacks a local member, so none of its own rules about lost or
// finalized ranks comes into play:
//
// - A fence that moves no data between hosts is answered here, once it is released.
// - A connect, a disconnect or a destruct is passed on once it is released, for libpmix's records.
// - A fence with data, or a construct, is passed on once this host's members are all in it. libpmix
//   then gives their data, and later gets the data of all hosts.
// - Under ULFM, a collective that completes without a dead member of this host is answered here.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "server/pmix/groups.hpp"
#include "server/pmix/server.hpp"

namespace upmi::pmix {

// Owns one generation's open barriers, and keeps Connection::calls. Its Generation calls it.
class Collectives {
 public:
  Collectives(const Context& context, Server& server) : context_(context), server_(server) {}

  // From a rank.
  void enter(Connection& from, const wire::Request& request);
  static void drop_queued_calls(Connection& connection);

  // From libpmix: any reply, which goes on to its rank, and this host's data for a collective.
  void deliver(Connection& to, std::string_view reply);
  void collected(Collected collected);

  // From the engine. release() returns whether libpmix has been given the members' data.
  void collect(const BarrierId& barrier);
  bool release(const engine::Release& release);
  void drop_namespace(int nspace) { groups_.drop_namespace(nspace); }

 private:
  using Entrant = std::pair<std::uint32_t, std::uint32_t>;  // A connection's token, and a tag.
  struct Barrier {
    std::vector<Entrant> entrants;
    bool moves_data = false;
    bool passed_on = false;
    std::optional<std::uint64_t> call;       // libpmix waits for the Complete of this call.
    std::optional<engine::Outcome> failure;  // It came while libpmix was collecting the data.
  };

  void enter_queued_calls(Connection& from);
  void pass_on(const BarrierId& id, Barrier& barrier);
  void collect_next();
  void end_collection(std::string data);
  template <class Visitor>
  void for_each_call(const Barrier& barrier, const Visitor& visit);

  const Context& context_;
  Server& server_;
  Groups groups_{context_};
  std::map<BarrierId, Barrier> open_;
  // The barriers whose data the engine wants. libpmix does not say which collective its data is
  // for, so only the first of these has been passed on.
  std::deque<BarrierId> collecting_;
};

}  // namespace upmi::pmix
