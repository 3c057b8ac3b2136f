// One generation of programs on this host, with a libpmix server of its own.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "server/pmix/collectives.hpp"
#include "server/pmix/reads.hpp"
#include "server/pmix/server.hpp"

namespace upmi::pmix {

// A rank that is a script may run several PMIx programs in turn. The nth program of every rank is
// generation n. Each generation has a fresh server, so that no program meets an earlier one's data.
//
// Owns the server and all state that depends on it, and routes messages between the ranks, libpmix
// and the engine. Only the Gate calls it.
class Generation {
 public:
  // Throws std::runtime_error.
  Generation(const Context& context, std::uint32_t number, std::uint32_t token,
             const std::optional<OwnLibrary>& own)
      : context_(context), number_(number), server_(context, token, own) {}

  const Server& server() const { return server_; }
  // Whether it can be destroyed: no connection uses it, and no other host waits for its data.
  bool is_idle() const;

  // From the ranks.
  void open_upstream(Connection& connection);
  void take_request(Connection& from, const wire::Request& request);

  // From the server.
  void take_reply(Connection& to, std::string_view reply);
  void hung_up_on(const Connection& connection);
  void read_channel();
  void server_exited(const Exit& exit);

  // From the engine.
  void collect(const BarrierId& barrier) { collectives_.collect(barrier); }
  void release(const engine::Release& release);
  bool has_asked(std::uint64_t ticket) const {
    return calls_.contains(ticket) || reads_.has_asked(ticket);
  }
  void answer(engine::Answer answer);
  bool fetch(const engine::Request& request) { return reads_.fetch(request); }
  void announce_death(const RankId& rank) { server_.send(AnnounceDeath{rank}); }
  void add_namespace(int nspace);
  void drop_namespace(int nspace);

 private:
  bool serves(const Connection& connection) const {
    return connection.upstream && connection.generation == number_;
  }
  void hold_requests_until_up_to_date();
  void note_libupmi(const Connection& from, const wire::Request& commit);
  void print(Connection& from, const wire::Request& log);
  bool may_construct(const Connection& from);
  void ask_engine(Asked asked);

  const Context& context_;
  std::uint32_t number_;
  Server server_;
  Collectives collectives_{context_, server_};
  Reads reads_{context_, server_, number_};
  std::map<std::uint64_t, std::uint64_t> calls_;  // libpmix's open calls, by the engine's ticket.
  std::set<std::size_t> printed_;                 // Hashes of the texts that were logged.
};

}  // namespace upmi::pmix
