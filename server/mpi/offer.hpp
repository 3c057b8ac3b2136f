// Decides which interfaces a job's ranks are offered.
#pragma once

#include <vector>

#include "server/job/spec.hpp"

namespace upmi::mpi {

// What --pmi=`asked` means for these programs in this installation: never `automatic`.
// Throws UsageError if a program shows that it needs what will not be offered.
// Notes which programs are launchers or want a terminal, and leads those that need it to the
// drop-in libpmi.
PmiOffer choose_offer(std::vector<Program>& programs, PmiOffer asked = PmiOffer::automatic);

}  // namespace upmi::mpi
