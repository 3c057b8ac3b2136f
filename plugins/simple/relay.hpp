// Lets MPI share a launcher's only connection with libupmi, whenever MPI is loaded or started.
//
// Hydra and Slurm close the connection at the first finalize, and Slurm ignores a second init.
// Nothing tells whether a process will start MPI later, so the first client always makes room:
//
//   MPI ── PMI_FD ── relay thread ──┬── the launcher's socket, moved to another descriptor
//                         clients ──┘
//
// The relay passes MPI's requests on, but answers its finalize, and under Slurm its init. The
// launcher gets one finalize, when the process ends, if the clients and MPI have all finalized.
// Where no keeper (keeper.hpp) can send it after _exit(2), it goes out as soon as it is owed.
#pragma once

#include <optional>
#include <string>

#include "plugins/simple/channel.hpp"
#include "plugins/simple/connection.hpp"
#include "plugins/simple/keeper.hpp"

namespace upmi::plugins::simple {

// The public members need the connection's turn. A relay and its connection are never destroyed.
class Relay {
 public:
  // For a connection whose session is open. Sets `connection->relay`.
  static void install(const std::shared_ptr<Connection>& connection, bool mpi_is_initialised);

  // False when a client joins, and true when the last one finalizes.
  void set_clients_finalized(bool are_finalized);

 private:
  enum class Mpi { unseen, in_session, finalized };

  Relay(std::shared_ptr<Connection> connection, int mpi_socket, Mpi mpi);

  std::string finalize_request() const;
  void start_keeper(const std::string& finalize);
  bool may_put_off_finalize() const;
  void settle_finalize();
  bool has_unread_requests() const;
  void note_exit(int status);

  // These run on the relay's thread.
  void run() noexcept;
  void serve();
  bool take_requests();
  void handle(std::string_view request);
  std::optional<std::string> answer(std::string_view request);
  void pass_replies();

  const std::shared_ptr<Connection> connection_;
  const pid_t process_;
  const int version_;
  const std::atomic<int> mpi_socket_;
  const ino_t mpi_identity_;
  Channel to_mpi_;
  Channel to_launcher_;

  // Guarded by the connection's turn.
  std::optional<Keeper> keeper_;
  Mpi mpi_;
  bool clients_are_finalized_ = false;
  std::optional<int> exit_status_;  // Set once exit(3) has begun.

  // The thread's own.
  std::unique_lock<std::timed_mutex> turn_;  // Held while the launcher owes MPI a reply.
  int owed_replies_ = 0;
  bool mpi_has_aborted_ = false;
  std::string requests_;
  std::string replies_;
};

}  // namespace upmi::plugins::simple
