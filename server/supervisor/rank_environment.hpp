// The one place that makes a rank's environment. It has four layers, and a later one wins:
//
// 1. The launcher's own variables, without those that lead to a launcher further out.
// 2. The program's: PWD for its directory, and what its options set.
// 3. Settings for MPI libraries, unless layer 1 or 2 has made that choice.
// 4. The rank's identity, and the way to its PMI and PMIx servers.
//
// The first two are shared by all ranks of a program. A spawned program takes its parent's first
// two as layer 1.
#pragma once

#include "server/job/spec.hpp"
#include "server/mpi/variables.hpp"
#include "server/pmix/server.hpp"
#include "server/process/environment.hpp"

namespace upmi::supervisor {

// Layer 1.
process::Environment launcher_environment(process::Environment own, PmiOffer offer);

// Adds layer 2. Throws StartError if the program's directory cannot be entered.
process::Environment program_environment(const Program& program, process::Environment inherited);

class RankEnvironment {
 public:
  // `pmix` is null unless the job is offered PMIx.
  RankEnvironment(const Job& job, int host, pmix::Server* pmix)
      : offer_(job.spec.pmi), machine_(mpi::machine_of(job, host)), pmix_(pmix) {}

  // Layers 3 and 4, to be laid over `shared`, which holds the first two.
  process::Environment own_variables(const RankPlace& place, bool spawned,
                                     const process::Environment& shared) const;

 private:
  PmiOffer offer_;
  mpi::Machine machine_;
  pmix::Server* pmix_;
};

}  // namespace upmi::supervisor
