// Decides when the launcher gets the one finalize of a connection that has a relay.
//
// The finalize is owed once all clients have finalized, and MPI has finalized or never started.
// But nothing can follow a finalize, and the program may yet start MPI or another client. So an
// owed finalize waits for the end of the process: an exit handler sends it in exit(3), and a keeper
// (keeper.hpp) after _exit(2) or an exec.
#pragma once

#include <optional>
#include <string>

#include "plugins/simple/connection.hpp"
#include "plugins/simple/keeper.hpp"

namespace upmi::plugins::simple {

// Belongs to the Relay, and owns the keeper. Links, the relay's thread and the exit handler report
// what has happened, each while it holds the connection's turn.
class Finalizer {
 public:
  enum class Mpi { not_started, in_session, finalized };

  // `mpi_socket` is the relay's end of MPI's PMI_FD.
  Finalizer(Connection& connection, int mpi_socket, Mpi mpi);

  // False when a client joins, and true when the last client finalizes.
  void set_clients_finalized(bool are_finalized);
  void set_mpi(Mpi mpi);
  void set_exit_status(int status);

 private:
  bool is_owed() const;
  bool can_wait() const;
  void update();
  void start_keeper(const std::string& request);
  std::string request() const;

  Connection& connection_;
  const int mpi_socket_;
  std::optional<Keeper> keeper_;
  Mpi mpi_;
  bool clients_are_finalized_ = false;
  std::optional<int> exit_status_;  // Set once exit(3) has begun.
};

}  // namespace upmi::plugins::simple
