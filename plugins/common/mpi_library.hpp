// An MPI library in this process, which needs the rank's connection too.
#pragma once

namespace upmi::plugins {

struct MpiLibrary {
  // MPICH and its relatives speak PMI, and Open MPI speaks PMIx.
  enum class Family { mpich, open_mpi };
  enum class Stage { absent, expected, initialised, finalized };

  // Looks at what is loaded now. A library in which nothing can call MPI_Init counts as absent, and
  // so does one that reaches its launcher by another way, or that UPMI_BESIDE_MPI=0 disclaims.
  static MpiLibrary find(Family family = Family::mpich);

  bool has_started() const { return stage >= Stage::initialised; }

  Stage stage = Stage::absent;
  bool speaks_pmi2 = false;
};

}  // namespace upmi::plugins
