// The gate: the TCP port that ranks take for their PMIx server.
//
//   rank --TCP--> Gate --> Generation --socket pair--> libpmix, in upmi-pmix-server (host/)
//                            |    ^--------channel---------'
//                          engine
//
// libpmix stores the ranks' data, but would hide who waits for whom. So upmi stands in front of it.
// The engine then sees each rank connect, wait and leave; only this job's ranks get in; and a crash
// of libpmix is only the death of a child.
//
// A fence that collects data takes this way:
//
//   1. gate.cpp          has admitted the rank. It cuts the rank's bytes into messages.
//   2. wire.cpp          reads the message into a Request.
//   3. generation.cpp    picks who serves each command. A new command goes here.
//   4. collectives.cpp   holds the request, and enters the rank into the engine's barrier. Once all
//                        of this host's members are in, it passes their requests on to libpmix.
//   5. host/             gets libpmix's call with this host's data, and sends that data over the
//                        channel (messages.hpp, server.cpp). The engine takes it to the other
//                        hosts.
//   6. collectives.cpp   gets the engine's release, and gives libpmix the data of all hosts.
//   7. collectives.cpp   copies libpmix's reply to the rank.
//
// A get goes to reads.cpp in step 4. An abort goes straight to the engine after step 2.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "server/net/ports.hpp"
#include "server/pmix/context.hpp"
#include "server/pmix/generation.hpp"

namespace upmi::pmix {

// Owns the port, the connections and the generations of one host for one run, and decides which
// connection speaks for which rank. The supervisor calls it on the loop's thread, and drains the
// engine's actions afterwards. Destroying a Gate leaves no socket and no process behind.
class Gate {
 public:
  struct Setup {
    io::Loop& loop;
    const Job& job;
    engine::Engine& engine;
    Owner& owner;
    std::string directory;           // Private. The caller removes it after the run.
    std::function<void()> on_ready;  // Should call serve().
  };

  // Throws std::runtime_error, which says what to do.
  explicit Gate(Setup setup);

  const Address& address() const { return address_; }
  // For ranks that are sure to connect: libpmix then starts while they do.
  using FindOwn = std::function<std::optional<OwnLibrary>()>;
  void start_early(std::uint32_t generation, const FindOwn& find_own) {
    find_or_start(generation, find_own);
  }

  // Gives each socket that is ready one turn. Returns whether there may be more.
  bool serve();
  // Gives the engine all that a dead or dying rank has sent.
  void read_all(engine::ProcessId id);
  void close(engine::ProcessId id);

  // Call for each child that is reaped. Returns false if `pid` is not a server of this gate.
  bool exited(int pid, const Exit& exit);
  bool has_started(int pid) { return with_pid(pid) != nullptr || exiting_.contains(pid); }

  // False while a server may have a request in hand that the engine has yet to hear of.
  bool are_servers_asleep() const;

  // Closes everything, once no rank is left. The servers then remove their clients' files, which
  // takes at most a second. Do not kill them while is_stopping().
  void begin_stop();
  bool is_stopping() const { return exiting_.any_is_cleaning_up(); }

  // The engine's actions.
  void collect(const BarrierId& barrier);
  void release(const engine::Release& release);
  void answer(engine::Answer answer);
  void fetch(const engine::Request& request);
  void announce_death(const RankId& rank);
  void add_namespace(int nspace);
  void drop_namespace(int nspace);

 private:
  std::uint32_t next_token();
  void accept_some();
  bool read_client(Connection& connection);
  void read_upstream(Connection& connection);
  void after_turn(Connection& connection);

  void greet(Connection& connection, std::string_view message);
  void take_request(Connection& connection, std::string_view message);
  void end_session(Connection& connection);
  void reject(Connection& connection, std::string_view what);

  Generation* find(std::uint32_t generation);
  Generation* with_pid(int pid);
  Generation* with_token(std::uint32_t token);
  Generation& find_or_start(std::uint32_t generation, const FindOwn& find_own);

  engine::Engine& engine_;
  process::ProcessCloner cloner_;
  net::BoundPort port_;
  io::WatchSet watched_;
  Address address_;
  ExitingServers exiting_;
  Connections connections_;
  Context context_;
  std::map<std::uint32_t, Generation> generations_;
  std::map<engine::ProcessId, std::uint32_t> sessions_;  // The token of each rank's connection.
  std::uint32_t last_token_ = 0;
};

}  // namespace upmi::pmix
