#include "plugins/simple/beside_mpi.hpp"

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/sockets.hpp"
#include "plugins/common/mpi_library.hpp"
#include "plugins/simple/connection.hpp"

namespace upmi::plugins::simple {
namespace {

[[noreturn]] void refuse(std::string_view why) {
  throw Failure(UPMI_ENOMETHOD, "this launcher has one connection for each rank, and ", why);
}

}  // namespace

void require_not_closed_by_mpi() {
  const std::optional<int> socket = environment_number("PMI_FD");
  // The application may have a socket of its own under that number by now.
  if (socket && !is_pair_from_another_process(*socket) &&
      MpiLibrary::find().stage == MpiLibrary::Stage::finalized) {
    refuse("MPI_Finalize has closed it");
  }
}

void require_room_beside_mpi() {
  if (first_set({"PMI_FD", "PMI_PORT"}) == nullptr || has_connector()) return;
  require_not_closed_by_mpi();
  const MpiLibrary mpi = MpiLibrary::find();
  if (mpi.stage == MpiLibrary::Stage::absent) return;
  const char* const hint =
      mpi.has_started() ? "" : "; set UPMI_BESIDE_MPI=0 if this program never calls MPI_Init";
  if (mpi.speaks_pmi2) refuse(concat("the MPI library of this process speaks PMI-2 on it", hint));
  if (!environment_variable("PMI_FD")) {
    refuse(concat("a second one to PMI_PORT would take that of the MPI library", hint));
  }
  if (pmi_server_is_slurms() && !mpi.has_started()) {
    refuse(concat("would not answer a later MPI_Init, so call that first", hint));
  }
}

}  // namespace upmi::plugins::simple
