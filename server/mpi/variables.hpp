// The variables and streams that MPI libraries expect from their launcher.
#pragma once

#include <string>

#include "server/job/spec.hpp"
#include "server/process/environment.hpp"

namespace upmi::mpi {

// The machine that a host's ranks run on. Several brokers may share one.
struct Machine {
  bool oversubscribed = false;
  bool holds_whole_job = false;
};
Machine machine_of(const Job& job, int host);

// Settings that an MPI library needs to run well under upmi. The user may choose otherwise.
process::Environment settings_for_pmi();
// `scratch` is a folder that is removed after the job. `chosen` is what the user has set.
process::Environment settings_for_pmix(PmiOffer offer, const Machine& machine,
                                       const std::string& scratch,
                                       const process::Environment& chosen);

// A rank's place, under the names that wrapper scripts for these launchers read.
process::Environment hydra_variables(const RankPlace& place);
process::Environment open_mpi_variables(const RankPlace& place);

// Whether each rank of this host should get a terminal as its standard output.
bool wants_terminals(const Job& job, int host);

}  // namespace upmi::mpi
