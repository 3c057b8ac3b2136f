#include "server/supervisor/rank_environment.hpp"

#include <algorithm>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/text.hpp"
#include "server/pmix/environment.hpp"
#include "server/process/cloner.hpp"
#include "server/process/command.hpp"

namespace upmi::supervisor {
namespace {

using process::Environment;

// A prefix that ends in "=" is one whole name.
constexpr std::string_view launcher_prefixes[] = {"PMI_",
                                                  "PMI2_",
                                                  "PMIX_",
                                                  "UPMI_RANK=",
                                                  "UPMI_SIZE=",
                                                  "UPMI_LOCAL_RANK=",
                                                  "UPMI_LOCAL_SIZE=",
                                                  "MPI_LOCALRANKID=",
                                                  "MPI_LOCALNRANKS=",
                                                  "HYDI_CONTROL_FD=",
                                                  "I_MPI_PMI_LIBRARY=",
                                                  "FLUX_PMI_LIBRARY_PATH=",
                                                  "FLUX_JOB_ID=",
                                                  "SLURM_PMI",
                                                  "PRTE_LAUNCHED=",
                                                  "OMPI_COMM_WORLD_",
                                                  "OMPI_UNIVERSE_SIZE=",
                                                  "OMPI_APP_CTX_NUM_PROCS=",
                                                  "OMPI_NUM_APP_CTX=",
                                                  "OMPI_FIRST_RANKS=",
                                                  "OMPI_FILE_LOCATION=",
                                                  "OMPI_ARGV=",
                                                  "OMPI_COMMAND=",
                                                  "OMPI_MCA_ess",
                                                  "OMPI_MCA_pmix=",
                                                  "OMPI_MCA_initial_wdir=",
                                                  "OMPI_MCA_orte_app_num=",
                                                  "OMPI_MCA_orte_ess_",
                                                  "OMPI_MCA_orte_hnp_uri=",
                                                  "OMPI_MCA_orte_launch=",
                                                  "OMPI_MCA_orte_local_daemon_uri=",
                                                  "OMPI_MCA_orte_num_nodes=",
                                                  "OMPI_MCA_orte_jobfam_session_dir=",
                                                  "OMPI_MCA_orte_top_session_dir="};

bool leads_to_launcher(std::string_view entry) {
  return std::any_of(std::begin(launcher_prefixes), std::end(launcher_prefixes),
                     [&](std::string_view prefix) { return entry.starts_with(prefix); });
}

}  // namespace

Environment launcher_environment(Environment own, PmiOffer offer) {
  std::erase_if(own, [&](const std::string& entry) {
    return leads_to_launcher(entry) && !(offers_pmix(offer) && pmix::is_users_parameter(entry));
  });
  return own;
}

Environment program_environment(const Program& program, Environment inherited) {
  if (!program.directory.empty()) {
    process::assign(inherited, "PWD=" + process::resolve_directory(program.directory));
  }
  for (const std::string& entry : program.environment) process::assign(inherited, entry);
  return inherited;
}

Environment RankEnvironment::own_variables(const RankPlace& place, bool spawned,
                                           const Environment& shared) const {
  Environment own;
  const auto chosen = [&](std::string_view name) { return process::look_up(shared, name); };
  const auto suggest = [&](Environment settings) {
    for (std::string& entry : settings) {
      if (!chosen(process::name_of(entry))) own.push_back(std::move(entry));
    }
  };
  const auto set = [&](Environment variables) {
    std::move(variables.begin(), variables.end(), std::back_inserter(own));
  };

  set({concat("UPMI_RANK=", place.rank), concat("UPMI_SIZE=", place.size),
       concat("UPMI_LOCAL_RANK=", place.local_rank), concat("UPMI_LOCAL_SIZE=", place.local_size)});
  set(mpi::hydra_variables(place));
  if (offers_pmi(offer_)) {
    suggest(mpi::settings_for_pmi());
    set({concat("PMI_RANK=", place.rank), concat("PMI_SIZE=", place.size),
         concat("PMI_FD=", process::pmi_descriptor)});
    if (spawned) set({"PMI_SPAWNED=1"});
  }
  if (offer_ == PmiOffer::pmi && place.size > 1) set({pmix::refusal_variable});
  // The PMIx server knows only the ranks that the job was launched with.
  if (pmix_ != nullptr && !spawned) {
    suggest(mpi::settings_for_pmix(offer_, machine_, pmix_->directory(), shared));
    set(mpi::open_mpi_variables(place));
    set({concat(pmix_step_variable, '=', slurm_step_name(chosen))});
    set(pmix_->environment(place.rank));
  }
  return own;
}

}  // namespace upmi::supervisor
