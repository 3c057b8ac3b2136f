// Reads what MPI_Comm_spawn asks for, from either PMI wire.
#pragma once

#include "libupmi/wire/fields.hpp"
#include "server/engine/questions.hpp"

namespace upmi::engine {

struct SpawnRequest {
  Spawn wanted;
  std::size_t wire_size = 0;

  // Takes a PMI-1 block, which describes one program, or a PMI-2 frame, which describes all.
  void add(const wire::Fields& fields);
};

}  // namespace upmi::engine
