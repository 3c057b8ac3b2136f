// The cases in which an MPI library has had a launcher's only connection first, and has left no way
// for a client to share it. When the client comes first, relay.hpp makes room for MPI.
#pragma once

namespace upmi::plugins::simple {

// Throws UPMI_ENOMETHOD, with the cure, if MPI_Finalize has closed PMI_FD.
void require_not_closed_by_mpi();

// The same, and also if MPI is connected to PMI_PORT. Throws UPMI_ESTATE in a worker of an MPI
// rank.
void require_room_beside_mpi();

}  // namespace upmi::plugins::simple
