// Answers what ranks send on their PMI sockets. service.cpp has what both wires share;
// service_pmi1.cpp and service_pmi2.cpp have the requests of each.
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
  struct Options {
    int host = 0;
    int hosts = 1;
    bool trace = false;
    Platform* platform = nullptr;
  };

  PmiService(const Options& options, Roster& roster, Tracker& tracker, Outbox& outbox)
      : options_(options), roster_(roster), tracker_(tracker), outbox_(outbox) {}

  // Takes any fragment. Bad input ends the job; it never throws.
  void receive(ProcessId id, std::string_view bytes);
  bool expects_bulk(ProcessId id) const;

  void release(const std::vector<ProcessId>& ids, std::string_view ring);
  void ask_name_for_pmix(ProcessId id, NameVerb verb, std::string_view service,
                         std::string_view port);
  void answer(const NameReply& reply);
  void spawn_done(int nspace, std::string_view error);

  // Ends the job if a rank waits for a node attribute that nobody is left to put.
  void check_starvation();

 private:
  // A request whose reply comes later, and what it takes to address that reply.
  struct Held {
    ProcessId id = 0;
    bool pmi2 = false;
    std::string command;
    std::string thread;
    std::string key;
    Protocol protocol = Protocol::pmi;
  };

  struct Connection {
    std::string unread;
    bool pmi2 = false;
    std::size_t batch_left = 0;  // Bytes of a fast barrier's puts that are still to come.
    std::uint64_t mapped_version = 0;
    std::size_t open_requests = 0;
    Held barrier;
    std::unique_ptr<SpawnRequest> spawn;
  };

  std::size_t take_request(ProcessId id, std::string_view bytes);
  std::size_t take_batch(ProcessId id, std::string_view bytes);
  void dispatch(ProcessId id, const Framed& request);
  // These return false for a request that is unknown or lacks a field.
  bool serve_pmi1(ProcessId id);
  bool serve_pmi1_store(ProcessId id);
  bool serve_pmi1_names(ProcessId id);
  bool serve_pmi1_spawn(ProcessId id);
  bool serve_pmi1_init(ProcessId id);
  bool serve_pmi2(ProcessId id);
  bool serve_pmi2_attributes(const Held& request);
  bool serve_pmi2_names(const Held& request);
  bool serve_pmi2_ring(const Held& request);

  void release_pmi1(const Held& request);
  void release_pmi2(const Held& request, std::string_view ring);
  void answer_pmi1(const Held& request, const NameReply& reply);
  void answer_pmi2(const Held& request, const NameReply& reply);

  void abort(ProcessId id);
  void enter_barrier(Held request);
  bool hold(const Held& request);
  void ask_name(const Held& request, NameVerb verb, std::string_view service,
                std::string_view port);
  void spawn(const Held& request, SpawnRequest wanted);
  void answer_spawn(const Held& request, std::string_view name, std::string_view error);
  bool anyone_may_put(const Process& waiter, const std::vector<bool>& waits);
  void put_node_attribute(const Held& request, std::string_view key, std::string_view value);

  static wire::pmi2::Frame response(const Held& request, int rc = 0);
  void send_found(const Held& request, std::optional<std::string_view> value);
  void send(ProcessId id, std::string bytes,
            std::vector<std::shared_ptr<const SharedBytes>> attachments = {});
  void trace(ProcessId id, std::string_view arrow, std::string_view bytes);

  Process& process(ProcessId id) { return roster_.processes[id]; }
  Connection& connection(ProcessId id);

  Options options_;
  Roster& roster_;
  Tracker& tracker_;
  Outbox& outbox_;
  std::deque<Connection> connections_;
  wire::Fields fields_;  // The request being served.
  std::string frame_;    // What `fields_` points into, for PMI-2.
  std::uint64_t tickets_ = 0;
  std::map<std::uint64_t, Held> name_requests_;
  int spawns_ = 0;
  std::map<int, Held> spawn_requests_;
  std::vector<Held> attribute_waits_;
};

}  // namespace upmi::engine
