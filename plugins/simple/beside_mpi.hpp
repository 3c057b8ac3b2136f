// Whether a client can use a launcher's only connection, when an MPI library needs it too.
// These throw UPMI_ENOMETHOD, with the reason.
#pragma once

namespace upmi::plugins::simple {

void require_not_closed_by_mpi();
// Also that the two can share it.
void require_room_beside_mpi();

}  // namespace upmi::plugins::simple
