// The cases in which an MPI library has had a launcher's only connection first, and has left no way
// for a client to share it. When the client comes first, relay.hpp makes room for MPI.
#pragma once

namespace upmi::plugins::simple {

// Throws UPMI_ENOMETHOD, with the cure.
void require_not_closed_by_mpi();

// Checks the other cases too. Throws UPMI_ESTATE in a worker of an MPI rank.
void require_room_beside_mpi();

}  // namespace upmi::plugins::simple
