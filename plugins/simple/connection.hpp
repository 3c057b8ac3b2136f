// A connection to the launcher, and which one a new client gets.
//
// upmi's launcher gives each client a connection of its own. Any other has one for the whole rank,
// which the clients of a process share by taking turns, with each other and with MPI (relay.hpp).
#pragma once

#include <sys/types.h>
#include <upmi/plugin.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "libupmi/base/system.hpp"

namespace upmi::plugins::simple {

class Relay;

// A connection outlives its clients, unless it is theirs alone and they have finalized. Launchers
// take its end for the rank's, and would kill the process before it could say what went wrong.
struct Connection {
  enum class Condition {
    fresh,   // ready for an init
    open,    // in a session
    spent,   // the launcher takes no further init
    broken,  // a reply may still be on its way
  };

  Connection(int inherited, Descriptor opened);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // False once other code in this process has closed the descriptor, and perhaps used its number.
  bool is_intact() const;

  // Other copies of libupmi in this process can see this, and nothing else that is here.
  void set_mark(bool in_use) const;
  bool is_marked() const;

  Descriptor owned;
  std::atomic<int> socket;  // A relay moves it to another descriptor.
  const ino_t identity;
  bool is_private = false;  // It came through the connector.
  bool is_slurms = false;
  bool is_relayed = false;   // It leads to the relay of another copy of libupmi.
  bool takes_inits = false;  // After a finalize, as upmi's server does.
  int rank = -1;
  int size = -1;

  std::atomic<int> clients = 0;  // That have neither finalized nor been destroyed.

  std::timed_mutex turn;  // For the rest, and for each request with its reply.
  Condition condition = Condition::fresh;
  int version = 0;  // Of the wire, in a session.
  std::atomic<Relay*> relay = nullptr;
  int past_clients = 0;  // That have joined its session.
};

// Whether PMI_FD leads to upmi's launcher, and its connector is at hand.
bool has_connector();

// Whether a relay has taken the place of the launcher's socket. PMI_FD then says nothing more.
bool has_relay();

// Throws UPMI_ESTATE in a forked child, and if another process has joined as this rank.
std::shared_ptr<Connection> claim_connection(upmi_deadline deadline);
// For a client that is destroyed. The next claim finds a session that it has left open.
void give_back(std::shared_ptr<Connection> connection) noexcept;

}  // namespace upmi::plugins::simple
