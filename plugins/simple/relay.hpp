// Lets MPI share a launcher's only connection with libupmi, whenever MPI is loaded or started.
//
// Hydra and Slurm close the connection at the first finalize, and Slurm ignores a second init.
// Nothing tells whether a process will start MPI later, so the first client always makes room:
//
//   MPI ── PMI_FD ── relay thread ──┬── the launcher's socket, moved to another descriptor
//                         clients ──┘
//
// The relay passes MPI's requests on, but answers MPI's finalize itself, and under Slurm its init.
// The Finalizer (finalizer.hpp) sends the real finalize.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "plugins/simple/channel.hpp"
#include "plugins/simple/connection.hpp"
#include "plugins/simple/finalizer.hpp"

namespace upmi::plugins::simple {

// Owns a detached thread, an exit handler and the Finalizer. A relay is never destroyed, and keeps
// its connection alive. The public members need the connection's turn.
class Relay {
 public:
  // For a connection whose session is open. Sets `connection->relay`.
  static void install(const std::shared_ptr<Connection>& connection, bool mpi_is_initialised);

  Finalizer& finalizer() { return finalizer_; }

 private:
  Relay(std::shared_ptr<Connection> connection, int mpi_socket, Finalizer::Mpi mpi);

  // These run on the thread that calls exit(3).
  void note_exit(int status);
  bool has_unread_requests() const;

  // These run on the relay's thread.
  void run() noexcept;
  void serve();
  bool take_requests();
  void handle(std::string_view request);
  std::optional<std::string> local_reply(std::string_view request);
  void pass_replies();

  const std::shared_ptr<Connection> connection_;
  const pid_t process_;
  const int version_;
  const std::atomic<int> mpi_socket_;  // This end of the pair whose other end is PMI_FD.
  const ino_t mpi_identity_;
  Finalizer finalizer_;

  // Only the relay's thread uses the rest.
  Channel to_mpi_;
  Channel to_launcher_;
  std::unique_lock<std::timed_mutex> turn_;  // Held while the launcher owes MPI a reply.
  int owed_replies_ = 0;
  bool mpi_has_aborted_ = false;
  std::string requests_;  // The start of a request that has not arrived whole.
  std::string replies_;   // Likewise for a reply.
};

}  // namespace upmi::plugins::simple
