#include "plugins/simple/finalizer.hpp"

#include <chrono>

#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "plugins/simple/channel.hpp"
#include "plugins/simple/mpi_library.hpp"

namespace upmi::plugins::simple {

Finalizer::Finalizer(Connection& connection, int mpi_socket, Mpi mpi)
    : connection_(connection), mpi_socket_(mpi_socket), mpi_(mpi) {
  // Slurm needs no finalize, but lets the other ranks wait for a rank that crashes. So MPI's abort
  // must arrive even if MPI crashes right after writing it, as MPICH 5 does on a fatal error.
  if (connection_.server == Server::slurm) start_keeper("");
}

void Finalizer::set_clients_finalized(bool are_finalized) {
  clients_are_finalized_ = are_finalized;
  update();
}

void Finalizer::set_mpi(Mpi mpi) {
  mpi_ = mpi;
  update();
}

void Finalizer::set_exit_status(int status) {
  exit_status_ = status;
  update();
}

bool Finalizer::is_owed() const {
  if (connection_.state != Connection::State::open || mpi_ == Mpi::in_session) return false;
  // A client that was left open does not hold MPI's finalize back from a program that succeeds:
  // Hydra would kill the other ranks without a word.
  return clients_are_finalized_ || (mpi_ == Mpi::finalized && exit_status_ == 0);
}

bool Finalizer::can_wait() const {
  if (exit_status_) return false;
  if (keeper_ || connection_.server == Server::slurm) return true;
  // Without a keeper, _exit(2) would lose the finalize, and Hydra would end the other ranks. Only
  // an MPI library that is loaded and has yet to start is worth that risk.
  return mpi_ == Mpi::not_started && MpiLibrary::find().is_present;
}

void Finalizer::update() {
  if (connection_.server != Server::slurm) {
    // A keeper runs only while the finalize waits. At any other time it would hide a failure: Hydra
    // learns of one from the end of the connection, which Hydra 5 ignores once it has seen the
    // exit.
    if (!is_owed() || exit_status_) {
      keeper_.reset();
    } else if (!keeper_) {
      start_keeper(request());
    }
  }
  if (!is_owed() || can_wait()) return;
  // This waits for the reply, so that the finalize arrives before a script's next program begins.
  connection_.state = Connection::State::spent;
  guarded(nullptr, [&] {
    const upmi_deadline deadline = deadline_after(std::chrono::seconds(10));
    Channel channel(connection_.socket, connection_.identity);
    channel.send(request(), deadline);
    channel.read_some(deadline);
  });
}

// A keeper that cannot start is no error: `can_wait` allows for it.
void Finalizer::start_keeper(const std::string& request) {
  guarded(nullptr, [&] { keeper_.emplace(connection_.socket, mpi_socket_, request); });
}

std::string Finalizer::request() const {
  if (connection_.version == 2) return wire::pmi2::Frame("finalize").bytes();
  return wire::pmi1::line("finalize");
}

}  // namespace upmi::plugins::simple
