// An MPI library in this process that speaks PMI, and so needs the rank's connection too.
#pragma once

namespace upmi::plugins::simple {

struct MpiLibrary {
  enum class Stage { absent, expected, initialised, finalized };

  // Looks at what is loaded now. A library in which nothing can call MPI_Init counts as absent, and
  // so does one that reaches its launcher by another way.
  static MpiLibrary find();

  bool has_started() const { return stage >= Stage::initialised; }

  Stage stage = Stage::absent;
  bool speaks_pmi2 = false;
};

// Throws UPMI_ENOMETHOD if this process has such a library, and the two cannot share the
// connection.
void require_room_beside_mpi();

}  // namespace upmi::plugins::simple
