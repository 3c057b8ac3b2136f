// What a program's files show of the interface that it will ask for.
#pragma once

#include "server/job/spec.hpp"

namespace upmi::mpi {

struct Needs {
  bool pmi = false;
  bool pmix = false;
  bool mpich = false;     // Then nothing but PMI will do, whereas libupmi could turn to PMIx.
  bool launcher = false;  // It starts ranks of its own.
  // It links a libpmi.so.0 that is missing, or is Slurm's, which exchanges nothing under upmi.
  bool drop_in = false;
  std::string libpmix;  // The path of the one that it links.
  // It does its own buffering, and a terminal would not help, or would change what it writes.
  bool plain_output = false;
};

// Nothing is set if the program does not show it, or is not found.
Needs needs_of(const Program& program);

// False only if its files show that it cannot, by itself or through another program.
bool may_spawn(const Program& program);

// Whether upmi's PMIx server can run on that libpmix.
bool can_serve_pmix(const std::string& library);

}  // namespace upmi::mpi
