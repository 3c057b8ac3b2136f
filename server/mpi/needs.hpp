// What a program's files show of the interface that it will ask for.
#pragma once

#include "server/job/spec.hpp"

namespace upmi::mpi {

struct Needs {
  bool pmi = false;
  bool pmix = false;
  bool mpich = false;  // Then nothing but PMI will do, whereas libupmi could turn to PMIx.
};

// Nothing is set if the program does not show it, or is not found.
Needs needs_of(const Program& program);

}  // namespace upmi::mpi
