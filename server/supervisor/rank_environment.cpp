#include "server/supervisor/rank_environment.hpp"

#include <algorithm>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/wire/connector.hpp"
#include "server/hosts/slurm_tasks.hpp"
#include "server/mpi/torch.hpp"
#include "server/mpi/user_settings.hpp"
#include "server/mpi/variables.hpp"
#include "server/process/cloner.hpp"
#include "server/process/command.hpp"
#include "server/supervisor/error_files.hpp"

namespace upmi::supervisor {
namespace {

static_assert(process::connector_descriptor ==
              process::pmi_descriptor + wire::connector::distance_from_pmi_fd);

using process::Environment;

// A prefix that ends in "=" is one whole name. Any other PMI_ or PMIX_ variable is the user's own
// setting, such as PMI_DEBUG or PMIX_INSTALL_PREFIX.
bool leads_to_launcher(std::string_view entry) {
  return entry == mpi::no_pmix_variable ||
         starts_with_any(entry, {"PMI_FD=", "PMI_PORT=", "PMI_ID=", "PMI_RANK=", "PMI_SIZE=",
                                 "PMI_SPAWNED=", "PMI_JOBID=", "PMI_KVS",
                                 "PMI_DOMAIN=", "PMI_APPNUM=", "PMI_UNIVERSE_SIZE=", "PMI_LOCAL_",
                                 "PMI_FORK_RANK=", "PMI_HOSTNAME=", "PMI_CONTROL_",
                                 "PMI_SHARED_SECRET=", "PMI_TOTALVIEW="}) ||
         starts_with_any(
             entry, {"PMIX_NAMESPACE=", "PMIX_RANK=", "PMIX_ID=", "PMIX_SERVER_",
                     "PMIX_SYSTEM_TMPDIR=", "PMIX_SECURITY_MODE=", "PMIX_PTL_MODULE=",
                     "PMIX_BFROP_BUFFER_TYPE=", "PMIX_GDS_MODULE=", "PMIX_DSTORE_",
                     "PMIX_HOSTNAME=", "PMIX_NODEID=", "PMIX_VERSION=", "PMIX_PARAM_FILE_PASSED=",
                     "PMIX_LAUNCHER_", "PMIX_KEEPALIVE_PIPE="}) ||
         starts_with_any(entry, {"UPMI_CONNECTOR=",
                                 "UPMI_RANK=",
                                 "UPMI_SIZE=",
                                 "UPMI_LOCAL_RANK=",
                                 "UPMI_LOCAL_SIZE=",
                                 "MPI_LOCALRANKID=",
                                 "MPI_LOCALNRANKS=",
                                 "HYDI_CONTROL_FD=",
                                 "MV2_COMM_WORLD_",
                                 "MVP_COMM_WORLD_",
                                 "MPIRUN_RANK=",
                                 "MPIRUN_NPROCS=",
                                 "JSM_NAMESPACE_",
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
                                 "OMPI_MCA_opal_pmix=",
                                 "OMPI_MCA_schizo=",
                                 "OMPI_MCA_orte_schizo=",
                                 "OMPI_MCA_initial_wdir=",
                                 "OMPI_MCA_orte_app_num=",
                                 "OMPI_MCA_orte_ess_",
                                 "OMPI_MCA_orte_hnp_uri=",
                                 "OMPI_MCA_orte_launch=",
                                 "OMPI_MCA_orte_local_daemon_uri=",
                                 "OMPI_MCA_orte_num_nodes=",
                                 "OMPI_MCA_orte_jobfam_session_dir=",
                                 "OMPI_MCA_orte_top_session_dir="});
}

// In a file, gfortran's runtime holds its output back, and loses it in a crash or a kill.
Environment settings_for_buffers() { return {"GFORTRAN_UNBUFFERED_PRECONNECTED=y"}; }

}  // namespace

Environment launcher_environment(Environment own, const Job& job) {
  std::erase_if(own, leads_to_launcher);
  if (!job.slurm_variables.empty()) std::erase_if(own, describes_slurm_tasks);
  return own;
}

Environment program_environment(const Job& job, const Program& program, Environment inherited) {
  // Nobody sits at such a terminal, so a tool such as git must start no pager and use no colour.
  const OutputOptions& output = job.spec.output;
  if (program.wants_terminal && !output.no_terminals &&
      (!job.out_terminal || !output.directory.empty())) {
    process::assign(inherited, {"TERM=dumb", "PAGER=cat", "GIT_PAGER=cat"});
  }
  process::assign(inherited, program.environment);
  return inherited;
}

void remove_launchers_variables(Environment& variables, const Job& job,
                                const std::string& scratch) {
  Environment given = mpi::settings_for_pmix(job, true, scratch);
  process::assign(given, mpi::settings_for_interface(job.spec.network.interface));
  std::erase_if(variables, [&](const std::string& entry) {
    return leads_to_launcher(entry) || std::ranges::count(given, entry) > 0;
  });
}

RankEnvironment::RankEnvironment(const Job& job, const NamespacePlan& plan, Host host)
    : job_(job),
      plan_(plan),
      host_(std::move(host)),
      defaults_(settings_for_buffers()),
      for_interface_(mpi::settings_for_interface(job.spec.network.interface)) {
  if (host_.pmix != nullptr) {
    process::assign(defaults_,
                    mpi::settings_for_pmix(job, host_.oversubscribed, host_.pmix->directory));
  }
  if (offers_pmi(job.spec.pmi)) {
    process::assign(defaults_, mpi::settings_for_pmi());
    if (job.spec.network.interface.empty())
      defaults_.push_back("PMI_HOSTNAME=" + host_.name_for_mpich);
  }
}

const Environment& RankEnvironment::settings_for(int appnum, const Environment& shared,
                                                 int local_size) const {
  const auto [known, is_new] = settings_.try_emplace(appnum);
  Environment& settings = known->second;
  if (!is_new) return settings;
  const Program& program = plan_.programs[appnum];
  mpi::UserSettings user(program, shared);

  settings = program.is_launcher ? settings_for_buffers() : defaults_;
  if (job_.spec.torch && plan_.id == 0) {
    process::assign(settings, mpi::settings_for_torch(job_, local_size));
  }
  std::erase_if(settings,
                [&](const auto& entry) { return !user.allows_default(process::name_of(entry)); });
  if (program.is_launcher) return settings;
  for (const std::string& entry : for_interface_) {
    if (user.allows_option(process::name_of(entry))) process::assign(settings, {entry});
  }
  return settings;
}

Environment RankEnvironment::own_variables(const RankPlace& place,
                                           const Environment& shared) const {
  const bool spawned = plan_.id != 0;
  Environment own;
  const auto chosen = [&](std::string_view name) { return process::look_up(shared, name); };
  const auto set = [&](Environment variables) {
    std::move(variables.begin(), variables.end(), std::back_inserter(own));
  };

  set({concat("UPMI_RANK=", place.rank), concat("UPMI_SIZE=", place.size),
       concat("UPMI_LOCAL_RANK=", place.local_rank), concat("UPMI_LOCAL_SIZE=", place.local_size),
       concat("UPMI_RESTART_COUNT=", job_.restart_count)});
  const int appnum = appnum_of(plan_.programs, place.rank);
  // A launcher knows to keep PMI's own variables from its ranks, but not those for MPI libraries.
  const bool is_launcher = plan_.programs[appnum].is_launcher;
  if (!is_launcher) set(mpi::hydra_variables(place));
  set(slurm_rank_variables(job_, host_.number, place, spawned,
                           chosen("SLURM_STEP_ID").has_value()));
  set(settings_for(appnum, shared, place.local_size));
  if (job_.spec.torch && !spawned) {
    // What the shell has left over from another job is replaced, but not what an option has set.
    const Environment& options = plan_.programs[appnum].environment;
    Environment torchruns = mpi::torch_variables(job_, host_.number, place);
    if (!host_.error_folder.empty()) {
      torchruns.push_back("TORCHELASTIC_ERROR_FILE=" +
                          error_file_of(place.rank, host_.error_folder));
    }
    for (std::string& entry : torchruns) {
      if (!process::look_up(options, process::name_of(entry))) own.push_back(std::move(entry));
    }
  }
  if (offers_pmi(job_.spec.pmi)) {
    set({concat("PMI_RANK=", place.rank), concat("PMI_SIZE=", place.size),
         concat("PMI_FD=", process::pmi_descriptor),
         concat(wire::connector::variable, '=',
                wire::connector::Address{host_.connector, plan_.id, place.rank}.text())});
    if (spawned) set({"PMI_SPAWNED=1"});
  }
  if (is_launcher) return own;
  if (host_.pmix != nullptr) {
    set(mpi::open_mpi_job_variables(job_));
    set(mpi::open_mpi_variables(place));
    set(mpi::open_mpi_program_variables(plan_.programs, appnum,
                                        process::absolute(plan_.programs[appnum].directory)));
    set({concat(pmix_step_variable, '=', slurm_step_name(chosen))});
    set(host_.pmix->variables_for(plan_.id, place.rank));
  }
  // Below a program that links an MPI, a program of another MPI is a child, and may run alone. That
  // is not known of a spawned program, nor safe if PMIx was to be offered and could not be.
  const bool lost_pmix = offers_pmix(job_.spec.pmi) && host_.pmix == nullptr;
  const bool is_served = plan_.programs[appnum].links_mpi && !lost_pmix;
  if (job_.spec.pmi != PmiOffer::none && (place.size > 1 || spawned) && !is_served) {
    if (host_.pmix == nullptr) set({mpi::no_pmix_variable});
    if (!offers_pmi(job_.spec.pmi)) set({mpi::no_pmi_variable});
  }
  return own;
}

}  // namespace upmi::supervisor
