#include "plugins/simple/beside_mpi.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/processes.hpp"
#include "libupmi/base/sockets.hpp"
#include "plugins/common/mpi_library.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/simple/connection.hpp"

namespace upmi::plugins::simple {
namespace {

[[noreturn]] void refuse(std::string_view why) {
  throw Failure(UPMI_ENOMETHOD, "this launcher has one connection for each rank, and ", why);
}

bool has_loaded_mpi(int pid) {
  return contains_any(read_proc_file(pid, "maps"), {"/libmpi.so", "/libmpich"});
}

// No launcher tells whether a rank has joined. A forked copy can ask the MPI library that it has
// inherited. Any other process goes by whether an ancestor in this rank has loaded one.
void require_no_mpi_ancestor(bool mpi_has_started) {
  if (mpi_has_started ? !is_forked_copy() : is_forked_copy() && has_loaded_mpi(getpid())) return;
  const int pmi_fd = environment_number("PMI_FD").value_or(-1);
  for (const int pid : ancestors_that_share({"PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK"})) {
    // An inner launcher may have given the same numbers, but not the same socket.
    if (could_be_inherited(pmi_fd) &&
        std::ranges::count(sockets_of(pid), socket_identity(pmi_fd)) == 0) {
      return;
    }
    if (mpi_has_started || has_loaded_mpi(pid)) throw rank_is_taken_by(pid);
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
  if (first_set({"PMI_FD", "PMI_PORT"}) == nullptr || has_connector() || has_relay()) return;
  require_not_closed_by_mpi();
  const bool mpi_has_started = MpiLibrary::find().has_started();
  require_no_mpi_ancestor(mpi_has_started);
  if (mpi_has_started && !environment_variable("PMI_FD")) {
    refuse("a second one to PMI_PORT would take MPI's; make the first client before MPI_Init");
  }
}

}  // namespace upmi::plugins::simple
