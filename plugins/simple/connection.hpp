// A connection to the launcher, and which connection a new client gets.
//
// upmi's launcher gives each client a private connection, through its connector. Any other launcher
// has one connection for the whole rank, which the clients of a process share with each other and
// with MPI (relay.hpp).
#pragma once

#include <sys/types.h>
#include <upmi/plugin.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"

namespace upmi::plugins::simple {

class Relay;

// What is at the other end of a connection.
enum class Server {
  other,  // Hydra, Flux, or not yet known.
  upmi,  // Known from its reply to the first init. Only this server takes an init after a finalize.
  slurm,
  relay,  // The relay of another copy of libupmi in this process.
};

// The socket, and the state of its PMI session. Links and the relay share it, from any thread.
//
// Only a private connection whose session has ended is ever closed. A launcher takes any other
// close for the rank's end, and would kill the process before it could say what went wrong.
struct Connection {
  enum class State {
    fresh,   // Ready for an init.
    open,    // In a session.
    spent,   // The launcher takes no further init.
    broken,  // A reply may still be on its way.
  };

  Connection(int inherited, Descriptor opened);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // False once other code in this process has closed the descriptor, and perhaps used its number.
  bool is_intact() const;

  // Throws UPMI_ESTATE if the connection is spent or broken. Needs the turn.
  void require_usable() const;

  // The mark is kept in the kernel, so it shows other copies of libupmi that the socket is in use.
  void set_mark(bool in_use) const;
  bool is_marked() const;

  Descriptor owned;         // Empty while the socket is PMI_FD itself.
  std::atomic<int> socket;  // A relay moves it to another descriptor.
  const ino_t identity;

  // These are settled once the first client has joined.
  bool is_private = false;
  Server server = Server::other;
  int rank = -1;
  int size = -1;

  std::atomic<int> clients = 0;  // Those that have neither finalized nor been destroyed.
  std::atomic<Relay*> relay = nullptr;

  // Held from a request until its reply. It also guards the members below.
  std::timed_mutex turn;
  State state = State::fresh;
  int version = 0;       // Of PMI: 1 or 2.
  int past_clients = 0;  // All that have joined this session.
};

// Whether PMI_FD leads to upmi's launcher, and its connector is at hand.
bool has_connector();

// Whether a relay has taken the place of the launcher's socket. PMI_FD then says nothing more.
bool has_relay();

// No reply identifies Hydra. This is also true under another launcher that Hydra has started.
inline bool is_under_hydra() { return environment_variable("MPI_LOCALNRANKS").has_value(); }

inline Failure serves_only(int version) {
  return Failure(UPMI_ELAUNCHER, "the launcher serves only PMI-", version, " to this rank");
}

// Throws UPMI_ESTATE in a forked child, and if another process has joined as this rank.
std::shared_ptr<Connection> claim_connection(upmi_deadline deadline);

// Ends a claim. A private connection that is still in a session is kept for the next claim.
void give_back(std::shared_ptr<Connection> connection) noexcept;

}  // namespace upmi::plugins::simple
