// What an MPI library in this process has done with the rank's PMI connection so far.
// Only MPICH and its relatives count: Open MPI speaks PMIx.
#pragma once

namespace upmi::plugins::simple {

struct MpiLibrary {
  enum class Stage { unused, initialised, finalized };

  // Asks the library that is loaded now. If there is none, or it reaches the launcher by another
  // way, the stage is `unused`.
  static MpiLibrary find();

  bool has_started() const { return stage != Stage::unused; }

  bool is_present = false;
  Stage stage = Stage::unused;
  // Before MPI has started, this is what its settings and the loaded libraries ask for.
  bool speaks_pmi2 = false;
};

}  // namespace upmi::plugins::simple
