// The one place that makes a rank's environment. It has four layers, and a later one wins:
//
// 1. The launcher's own variables, without those that lead to a launcher further out.
// 2. The program's: PWD for its directory, and what its options set.
// 3. Settings for MPI libraries and language runtimes, unless layer 1 or 2 has made that choice.
// 4. The rank's identity, also in Slurm's terms, and the way to its PMI and PMIx servers.
//
// The first two are shared by all ranks of a program. A spawned program takes its parent's first
// two as layer 1.
#pragma once

#include "server/job/spec.hpp"
#include "server/pmix/server.hpp"
#include "server/process/environment.hpp"

namespace upmi::supervisor {

// Layer 1.
process::Environment launcher_environment(process::Environment own, const Job& job);

// Adds layer 2. Throws StartError if the program's directory cannot be entered.
process::Environment program_environment(const Program& program, process::Environment inherited);

class RankEnvironment {
 public:
  // `pmix` is null unless the job is offered PMIx.
  RankEnvironment(const Job& job, int host, pmix::Server* pmix);

  // Layers 3 and 4, to be laid over `shared`, which holds the first two.
  process::Environment own_variables(const RankPlace& place, bool spawned,
                                     const process::Environment& shared) const;

 private:
  const Job& job_;
  int host_;
  pmix::Server* pmix_;
  process::Environment settings_;       // Layer 3.
  process::Environment pmix_settings_;  // The part of it for ranks that the PMIx server knows.
};

}  // namespace upmi::supervisor
