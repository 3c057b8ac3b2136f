// Reads what MPI_Comm_spawn asks for, from either wire.
#pragma once

#include <string>
#include <vector>

#include "libupmi/wire/fields.hpp"
#include "server/job/spec.hpp"

namespace upmi::engine {

struct SpawnRequest {
  std::vector<Program> programs;
  std::string initial_keys;  // Records.
  std::size_t wire_size = 0;

  // Takes a PMI-1 block, which describes one program, or a PMI-2 frame, which describes all.
  void add(const wire::Fields& fields);

  // Why it cannot be done; empty if it can be tried.
  std::string flaw() const;
};

}  // namespace upmi::engine
