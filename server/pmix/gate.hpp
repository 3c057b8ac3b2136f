// The port that ranks are told is their PMIx server's. upmi owns it, and passes the bytes on.
//
// That way the engine sees each rank connect, enter each fence and leave; only this job's ranks get
// in; and libpmix runs in a process of its own, which starts when a rank first needs it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "server/net/ports.hpp"
#include "server/pmix/collectives.hpp"
#include "server/pmix/libraries.hpp"
#include "server/pmix/questions.hpp"

namespace upmi::pmix {

class Gate {
 public:
  struct Setup {
    io::Loop& loop;
    const Job& job;
    engine::Engine& engine;
    Owner& owner;
    std::string directory;           // Private, and removed after the job.
    std::function<void()> on_ready;  // Should call serve().
  };

  // Throws std::runtime_error, which says what to do.
  explicit Gate(Setup setup);

  const Address& address() const { return address_; }
  // For ranks that are sure to connect: libpmix then starts while they do.
  using FindOwn = std::function<std::optional<OwnLibrary>()>;
  void start_early(std::uint32_t generation, const FindOwn& find_own) {
    library_for(generation, find_own);
  }

  // Gives each socket that is ready one turn. Returns whether there may be more.
  bool serve();
  // Gives the engine all that a rank has sent, for one that is dead or dying.
  void read_all(engine::ProcessId id);
  void close(engine::ProcessId id);
  // Returns false if `pid` is not one of its own.
  bool exited(int pid, const Exit& exit);
  bool has_started(int pid) { return libraries_.with_pid(pid) != nullptr; }
  // Once no rank is left.
  void stop();

  // The engine's actions.
  void collect(const BarrierId& barrier) { collectives_.collect(barrier); }
  void release(const engine::Release& release) { collectives_.release(release); }
  void answer(engine::Answer answer) { questions_.answer(std::move(answer)); }
  void fetch(const engine::Request& request);
  void add_namespace(int nspace);
  void drop_namespace(int nspace);

 private:
  // gate.cpp: sockets and processes.
  void accept_some();
  void serve_client(Connection& connection);
  void serve_upstream(Connection& connection);
  void serve_library(Library& library);
  void tidy(std::uint32_t number);
  void hold_back_requests();
  Library& library_for(std::uint32_t generation, const FindOwn& find_own);
  void retire_idle_libraries();
  void fail(std::string_view what);
  std::uint32_t next_token();

  // gate_requests.cpp: what a rank says.
  bool read_client(Connection& connection);
  void greet(Connection& connection, std::string_view message);
  void admit(Connection& connection, const engine::Process& process, int speaker,
             std::string_view message);
  void take_request(Connection& connection, std::string_view message);
  void print(Connection& connection, std::string_view message, const wire::Request& request);
  bool may_construct(const Connection& connection);
  void leave_session(Connection& connection);
  static void turn_away(Connection& connection);
  void reject(Connection& connection, std::string_view what);

  Setup setup_;
  engine::Engine& engine_ = setup_.engine;
  process::ProcessCloner cloner_;
  net::BoundPort port_;
  io::WatchSet watched_;
  Address address_;
  Libraries libraries_;
  Connections connections_;
  std::map<engine::ProcessId, std::uint32_t> sessions_;  // The connection that speaks for each.
  Collectives collectives_{setup_.job.name, engine_, connections_};
  Questions questions_{setup_.job.name, engine_, connections_};
  std::map<std::pair<int, std::uint64_t>, const Library*> fetching_;  // By host and ticket.
  std::set<std::size_t> logged_;                                      // Hashes of texts.
  std::uint32_t last_token_ = 0;
};

}  // namespace upmi::pmix
