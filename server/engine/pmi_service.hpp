// Answers what ranks send on their PMI sockets. pmi_service.cpp has what both wires share;
// pmi1_requests.cpp and pmi2_requests.cpp have the requests of each.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "libupmi/wire/fields.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "server/engine/framing.hpp"
#include "server/engine/spawn_request.hpp"
#include "server/engine/tracker.hpp"

namespace upmi::engine {

class PmiService {
 public:
  // `platform` may be null.
  PmiService(bool trace, Platform* platform, Roster& roster, Tracker& tracker, Outbox& outbox)
      : trace_(trace), platform_(platform), roster_(roster), tracker_(tracker), outbox_(outbox) {}

  // Before the first bytes of a connection whose number may have been used before.
  void open(ConnectionId id);
  // Takes any fragment. Bad input ends the job; it never throws.
  void receive(ConnectionId id, std::string_view bytes, int sender_pid);
  bool expects_bulk(ConnectionId id) { return connection(id).batch_left > 0; }

  void release(const std::vector<ConnectionId>& ids, std::string_view ring);
  void answer(const Answer& answer);
  // Before the numbers of its processes are used again.
  void forget(const Namespace& nspace);

  // Ends the job if a rank waits for a node attribute that nobody is left to put.
  void check_starvation();

 private:
  // A request whose reply comes later, and what it takes to address that reply.
  struct Held {
    ConnectionId id;
    bool pmi2 = false;
    std::string command;
    std::string thread;
    std::string key;
  };

  struct Connection {
    std::string unread;
    bool pmi2 = false;
    std::size_t batch_left = 0;  // Bytes of a fast barrier's puts that are still to come.
    std::uint64_t mapped_version = 0;
    std::size_t open_requests = 0;
    bool spawning = false;
    Held barrier;
    std::unique_ptr<SpawnRequest> spawn;
  };

  std::size_t take_request(ConnectionId id, std::string_view bytes);
  std::size_t take_batch(ConnectionId id, std::string_view bytes);
  void dispatch(ConnectionId id, const Framed& request);
  // These return false for a request that is unknown or lacks a field.
  bool serve_pmi1(ConnectionId id);
  bool serve_pmi1_store(ConnectionId id);
  bool serve_pmi1_spawn(ConnectionId id);
  bool serve_pmi1_init(ConnectionId id);
  bool serve_pmi2(ConnectionId id);
  bool serve_pmi2_attributes(const Held& request);
  bool serve_pmi2_ring(const Held& request);
  bool serve_names(const Held& request, std::string_view verb, std::string_view service_field);

  void release_pmi1(const Held& request);
  void release_pmi2(const Held& request, std::string_view ring);
  // `error` is empty, or one word.
  void answer_pmi1(const Held& request, std::string_view error, std::string_view port);
  void answer_pmi2(const Held& request, std::string_view error, std::string_view port);

  void abort(ConnectionId id);
  void enter_barrier(Held request);
  bool hold(const Held& request);
  void ask(const Held& request, Question question);
  void answer_name(const Held& request, std::string_view error, std::string_view port = {});
  void spawn(const Held& request, Spawn wanted);
  void answer_spawn(const Held& request, const Answer& answer);
  std::optional<std::string_view> find_key(ConnectionId id, std::string_view key);
  bool anyone_may_put(ConnectionId waiter, const std::vector<bool>& waits);
  void put_node_attribute(const Held& request, std::string_view key, std::string_view value);

  static wire::pmi2::Frame response(const Held& request, int rc = 0);
  void send_found(const Held& request, std::optional<std::string_view> value);
  void send(ConnectionId id, std::string bytes,
            std::vector<std::shared_ptr<const SharedBytes>> attachments = {});
  void trace(ConnectionId id, std::string_view arrow, std::string_view bytes);

  Process& process(ConnectionId id) { return roster_.processes[id.process]; }
  Connection& connection(ConnectionId id);

  bool trace_;
  Platform* platform_;
  Roster& roster_;
  Tracker& tracker_;
  Outbox& outbox_;
  std::deque<std::vector<Connection>> connections_;  // By process, and then by number.
  wire::Fields fields_;                              // The request being served.
  std::string frame_;                                // What `fields_` points into, for PMI-2.
  int sender_ = 0;                                   // The pid that it came from, if that is known.
  std::optional<std::optional<std::string>> topology_file_;  // Once it has been asked for.
  std::map<std::uint64_t, Held> asked_;                      // By ticket.
  std::vector<Held> attribute_waits_;
};

}  // namespace upmi::engine
