// The variables and streams that MPI libraries expect from their launcher.
#pragma once

#include <string>

#include "server/job/spec.hpp"
#include "server/process/environment.hpp"

namespace upmi::mpi {

// An MPI library that misses its interface runs each rank as a job of one, and says nothing. With
// these variables it fails instead, and shows their words.
constexpr const char* no_pmix_variable = "PMIX_MCA_gds=upmi-offers-this-job-no-PMIx";
// It has no colon, so that no library looks up a host or connects to one.
constexpr const char* no_pmi_variable = "PMI_PORT=upmi-offers-this-job-no-PMI";

// What makes Open MPI join upmi's job. No setting of the user's overrides these.
process::Environment open_mpi_job_variables(const Job& job);

// Several brokers may share one machine.
int ranks_on_this_machine(const Job& job, int host);
// Whether that machine has more ranks than CPUs.
bool is_oversubscribed(const Job& job, int host, int spawned_ranks);

// Settings that an MPI library needs to run well under upmi. The user may choose otherwise.
process::Environment settings_for_pmi();
// `scratch` is a folder that is removed after the job.
process::Environment settings_for_pmix(const Job& job, bool oversubscribed,
                                       const std::string& scratch);
// MPICH's TCP takes the network on which the host has the name in PMI_HOSTNAME. This may ask the
// name service.
std::string name_for_mpich(const std::string& label, const std::vector<Program>& programs);

// Has the libraries' own TCP use that interface or network, and leaves their other networks alone.
// Nothing if this host has no such interface.
process::Environment settings_for_interface(const std::string& name_or_cidr);

// Whether they switch on Open MPI's fault tolerance.
bool asks_for_fault_tolerance(const process::Environment& variables);

// A rank's place, under the names that wrapper scripts for these launchers read.
process::Environment hydra_variables(const RankPlace& place);
process::Environment open_mpi_variables(const RankPlace& place);
// What Open MPI 4 fills MPI_INFO_ENV from.
process::Environment open_mpi_program_variables(const std::vector<Program>& programs, int appnum,
                                                const std::string& directory);

}  // namespace upmi::mpi
