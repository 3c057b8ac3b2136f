// The variables and streams that MPI libraries expect from their launcher.
#pragma once

#include <string>

#include "server/job/spec.hpp"
#include "server/process/environment.hpp"

namespace upmi::mpi {

// Of the machine that a host's ranks run on. Several brokers may share one.
struct Crowding {
  bool oversubscribed = false;
  bool holds_whole_job = false;
};
Crowding crowding_of(const Job& job, int host);

// Settings that an MPI library needs to run well under upmi. The user may choose otherwise.
process::Environment settings_for_pmi();
// `scratch` is a folder that is removed after the job.
process::Environment settings_for_pmix(PmiOffer offer, const Crowding& crowding,
                                       const std::string& scratch);

// Has the libraries' own TCP use that interface or network, and leaves their other networks alone.
// Nothing if this host has no such interface.
process::Environment settings_for_interface(const std::string& name_or_cidr);
// Whether the user has made that choice for the library, under this name or another.
bool is_chosen(std::string_view setting, const process::Environment& chosen);

// A rank's place, under the names that wrapper scripts for these launchers read.
process::Environment hydra_variables(const RankPlace& place);
process::Environment open_mpi_variables(const RankPlace& place);

// Whether each rank should get a terminal as its standard output, even if the launcher has none.
bool wants_terminals(const Job& job);

}  // namespace upmi::mpi
