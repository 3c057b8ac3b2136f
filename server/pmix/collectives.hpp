// Fences, connects and groups. The gate holds each request, and the engine decides when it is over.
//
// libpmix never sees a collective that lacks a local member, so none of its own rules about lost or
// finalized ranks comes into play:
//
// - A fence that moves no data between hosts is answered here, once it is released.
// - A connect, a disconnect or a destruct is passed on once it is released, for libpmix's records.
// - A fence with data, or a construct, is passed on once this host's members are all in it. libpmix
//   then gives their data, and later gets that of all hosts.
#pragma once

#include <deque>
#include <map>

#include "server/pmix/connection.hpp"

namespace upmi::pmix {

class Collectives {
 public:
  Collectives(std::string job, engine::Engine& engine, Connections& connections)
      : job_(std::move(job)), engine_(engine), connections_(connections) {}

  void request(Connection& from, std::string_view message, const wire::Request& request);
  // libpmix has replied to some request.
  void replied(Connection& to, std::uint32_t tag);
  void collected(Library& library, Collected collected);
  void drop_groups_of(int nspace);
  void forget(const Library& library);
  void clear();

  // The engine's actions.
  void collect(const BarrierId& barrier);
  void release(const engine::Release& release);

 private:
  struct Entrant {
    std::uint32_t connection = 0;
    std::uint32_t tag = 0;
  };
  struct Open {
    Library* library = nullptr;
    std::vector<Entrant> entrants;
    bool moves_data = false;
    bool passed_on = false;
    std::optional<std::uint64_t> call;  // libpmix waits for the end of this call.
    bool timed_out = false;
  };

  std::optional<Members> members_of(const Connection& from, const wire::Request& request) const;
  bool add_member(const Connection& from, const wire::Proc& proc, Members& members) const;
  bool spans_hosts(const Members& members) const;
  void enter_waiting_calls(Connection& from);
  void pass_on(const BarrierId& barrier, Open& open);
  void note_group(const BarrierId& barrier);
  void note_data_of_other_hosts(const BarrierId& barrier, Library& library) const;
  void collect_next();
  void end_collection(std::string data);
  template <class Visitor>
  void for_each_call(const Open& open, const Visitor& visit);

  std::string job_;
  engine::Engine& engine_;
  Connections& connections_;
  std::map<BarrierId, Open> open_;
  // libpmix has only the first of these, so its next word about a collective is about that one.
  std::deque<BarrierId> collecting_;
  // By generation and name. Groups that have no member in common may share a name.
  std::multimap<std::pair<std::uint32_t, std::string>, Members> groups_;
};

}  // namespace upmi::pmix
