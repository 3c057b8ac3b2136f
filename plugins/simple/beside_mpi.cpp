#include "plugins/simple/beside_mpi.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/processes.hpp"
#include "libupmi/base/sockets.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/simple/connection.hpp"
#include "plugins/simple/mpi_library.hpp"

namespace upmi::plugins::simple {
namespace {

constexpr auto rank_variables = {"PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK"};

[[noreturn]] void refuse(std::string_view why) {
  throw Failure(UPMI_ENOMETHOD, "this launcher has one connection for each rank, and ", why);
}

bool has_loaded_mpi(int pid) {
  return contains_any(read_proc(concat(pid, "/maps")), {"/libmpi.so", "/libmpich"});
}

// An MPI library that is running shares memory with other ranks or a device, or listens for them.
bool has_mpi_transport(int pid) {
  if (contains_any(read_proc(concat(pid, "/maps")), {" rw-s "})) return true;
  // Ranks inherit the socket on which Hydra listens.
  const std::vector<ino_t> launchers_own = sockets_of(launcher_that_set(rank_variables));
  return std::ranges::any_of(tcp_sockets_of(pid), [&](const TcpSocket& socket) {
    return socket.peer_port == 0 && std::ranges::count(launchers_own, socket.identity) == 0;
  });
}

// Throws in a worker or subprocess of an MPI rank. No launcher tells whether a rank has joined, so
// look for an ancestor in which MPI is running.
// Loading MPI is not enough: LD_PRELOAD may have put it into every wrapper.
void require_no_mpi_ancestor(const MpiLibrary& mpi) {
  const bool is_forked = is_forked_copy();
  // This process has started MPI itself.
  if (mpi.has_started() && !is_forked) return;
  // It has inherited an MPI library that says that it has not started.
  if (!mpi.has_started() && is_forked && has_loaded_mpi(getpid())) return;
  const int pmi_fd = environment_number("PMI_FD").value_or(-1);
  for (const int pid : ancestors_that_share(rank_variables)) {
    // An inner launcher may have given the same numbers, but not the same socket.
    if (could_be_inherited(pmi_fd) &&
        std::ranges::count(sockets_of(pid), socket_identity(pmi_fd)) == 0) {
      return;
    }
    // MPICH 5 has no transport after MPI_Finalize, but keeps the connection.
    if (mpi.stage == MpiLibrary::Stage::finalized) throw rank_is_taken_by(pid);
    const bool has_mpi = mpi.has_started() || has_loaded_mpi(pid);
    if (has_mpi && has_mpi_transport(pid)) throw rank_is_taken_by(pid);
  }
}

}  // namespace

void require_not_closed_by_mpi() {
  const std::optional<int> socket = environment_number("PMI_FD");
  // The application may have a socket of its own under that number by now.
  if (socket && !is_pair_from_another_process(*socket) &&
      MpiLibrary::find().stage == MpiLibrary::Stage::finalized) {
    refuse("MPI_Finalize has closed it; make the first client before MPI_Finalize");
  }
}

void require_room_beside_mpi() {
  if (first_set({"PMI_FD", "PMI_PORT"}) == nullptr || has_relay()) return;
  if (has_connector()) {
    // upmi's server would refuse a forked worker too, but only by ending the job.
    if (is_forked_copy() && has_loaded_mpi(getppid()) && has_mpi_transport(getppid()))
      throw rank_is_taken_by(getppid());
    return;
  }
  require_not_closed_by_mpi();
  const MpiLibrary mpi = MpiLibrary::find();
  require_no_mpi_ancestor(mpi);
  if (mpi.has_started() && !environment_variable("PMI_FD")) {
    refuse("a second one to PMI_PORT would take MPI's; make the first client before MPI_Init");
  }
}

}  // namespace upmi::plugins::simple
