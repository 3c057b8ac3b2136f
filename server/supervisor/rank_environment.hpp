// The one place that makes a rank's environment. It has four layers, and a later one wins:
//
// 1. The launcher's own variables, without those that lead to a launcher further out.
// 2. The program's: PWD for its directory, and what its options set.
// 3. Settings for MPI libraries and language runtimes, unless the user has made that choice in
//    layer 1 or 2, or in a parameter file.
// 4. The rank's identity, also in Slurm's and PyTorch's terms, and the way to its servers.
//
// The first two are shared by all ranks of a program. A spawned program's options include its
// parent's. What server/bind/ has to say of a rank's threads and GPUs is laid over all four.
#pragma once

#include <sys/types.h>

#include <map>

#include "server/job/namespace_plan.hpp"
#include "server/pmix/environment.hpp"
#include "server/process/environment.hpp"

namespace upmi::supervisor {

// Layer 1.
process::Environment launcher_environment(process::Environment own, const Job& job);

// Adds layer 2, except for PWD, which Command::prepare() sets.
process::Environment program_environment(const Job& job, const Program& program,
                                         process::Environment inherited);

class RankEnvironment {
 public:
  struct Host {
    int number = 0;
    std::string name_for_mpich;
    const pmix::Address* pmix = nullptr;  // Null unless the ranks are offered PMIx.
    bool oversubscribed = false;
    ino_t connector = 0;
    std::string error_folder;  // As in error_files.hpp. It may be empty.
  };

  RankEnvironment(const Job& job, const NamespacePlan& plan, Host host);

  // Layers 3 and 4, to be laid over `shared`, which holds the first two.
  process::Environment own_variables(const RankPlace& place,
                                     const process::Environment& shared) const;

 private:
  const process::Environment& settings_for(int appnum, const process::Environment& shared,
                                           int local_size) const;

  const Job& job_;
  const NamespacePlan& plan_;
  Host host_;
  process::Environment defaults_;
  process::Environment for_interface_;
  // Layer 3, by appnum. It takes reading files, so it is made once for each program.
  mutable std::map<int, process::Environment> settings_;
};

// Open MPI 4 asks that a child get all of its parent's parameters. This takes out those that upmi
// gave the parent, which need not be true of the child or of its host.
void remove_launchers_variables(process::Environment& variables, const Job& job,
                                const std::string& scratch);

}  // namespace upmi::supervisor
