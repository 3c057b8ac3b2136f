#include "server/pmix/environment.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/mpi/search.hpp"
#include "server/pmix/server.hpp"

namespace upmi::pmix {
namespace {

struct Setting {
  const char* name;
  const char* value;
};

constexpr Setting server_settings[] = {
    // With munged running the server would offer munge, which many clients lack and warn about.
    {"PMIX_MCA_psec", "native"},
    // The shared-memory stores differ between the versions of libpmix, and are slow to set up.
    {"PMIX_MCA_gds", "hash"},
    // A lost connection would otherwise be reported a second late.
    {"PMIX_MCA_pmix_event_caching_window", "0"},
};

std::vector<char*> variables_starting(std::string_view prefix) {
  std::vector<char*> found;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view{*entry}.starts_with(prefix)) found.push_back(*entry);
  }
  return found;
}

bool is_users_parameter(std::string_view variable) {
  return variable.starts_with("PMIX_MCA_") && variable != refusal_variable;
}

std::string name_of(std::string_view variable) { return std::string{take_until(variable, '=')}; }

// Several brokers may share a machine, and then they share its name.
int ranks_on_this_machine(const Job& job, int host) {
  if (job.host_names.empty()) return job.placement.count_on(host);
  int ranks = 0;
  for (int other = 0; other < std::ssize(job.host_names); ++other) {
    if (job.host_names[other] == job.host_names.at(host)) ranks += job.placement.count_on(other);
  }
  return ranks;
}

std::vector<std::string> variables_of(const Program& program, const Job& job, int host,
                                      const std::string& directory) {
  const int size = job.placement.size;
  const int local_size = job.placement.count_on(host);
  const int sharing = ranks_on_this_machine(job, host);
  const auto as_the_rank_sees = [&](const char* name) { return mpi::variable_for(program, name); };
  std::vector<std::string> variables = {
      concat(pmix_step_variable, '=', slurm_step_name(as_the_rank_sees)),
      concat("OMPI_COMM_WORLD_SIZE=", size),
      concat("OMPI_COMM_WORLD_LOCAL_SIZE=", local_size),
  };
  const auto suggest = [&](const char* name, std::string_view value) {
    if (!mpi::variable_for(program, name)) variables.push_back(concat(name, '=', value));
  };

  // Without this, Open MPI 4 ignores the server and runs each rank as a job of its own.
  suggest("OMPI_MCA_schizo", "ompi");
  // Binding is ours to do, or to leave. Open MPI 4 would read the topology to see about it.
  suggest("OMPI_MCA_orte_bound_at_launch", "1");
  // MPICH 5 refuses to choose between PMI and PMIx.
  if (job.spec.pmi != PmiOffer::pmix) suggest("MPIR_CVAR_PMI_VERSION", "1");
  // Ranks then yield while they wait, and do not spin through each other's time.
  if (sharing > usable_cpus()) suggest("OMPI_MCA_mpi_oversubscribe", "1");
  // Here the segments of two brokers on one machine cannot collide, and those of killed ranks go.
  for (const char* name :
       {"OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_osc_sm_backing_directory",
        "OMPI_MCA_osc_rdma_backing_directory"}) {
    suggest(name, directory);
  }
  // Open MPI avoids loopback, but a job on one machine needs no more, and may have no more.
  if (sharing == size && !mpi::variable_for(program, "OMPI_MCA_btl_tcp_if_exclude")) {
    suggest("OMPI_MCA_btl_tcp_if_include", "lo");
  }

  // The user's parameters go with the outer launcher's variables, so they are handed back.
  for (const char* parameter : variables_starting("PMIX_MCA_")) {
    if (!is_users_parameter(parameter)) continue;
    const std::string name = name_of(parameter);
    variables.push_back(concat(name, '=', mpi::variable_for(program, name.c_str()).value_or("")));
  }
  suggest("PMIX_MCA_psec", "native");
  return variables;
}

}  // namespace

ServerEnvironment::ServerEnvironment() {
  for (char* variable : variables_starting("PMIX_")) {
    if (is_users_parameter(variable)) continue;
    hidden_.push_back(variable);
    unsetenv(name_of(variable).c_str());
  }
  for (const Setting& setting : server_settings) {
    if (std::getenv(setting.name) != nullptr) continue;
    added_.push_back(setting.name);
    setenv(setting.name, setting.value, 1);
  }
}

ServerEnvironment::~ServerEnvironment() {
  for (const char* name : added_) unsetenv(name);
  for (char* variable : hidden_) putenv(variable);
}

RankEnvironment::RankEnvironment(const Job& job, int host, const std::string& directory)
    : programs_(job.spec.programs), local_ranks_(job.placement.ranks_on(host)) {
  for (const Program& program : programs_) {
    by_program_.push_back(variables_of(program, job, host, directory));
  }
}

std::vector<std::string> RankEnvironment::of(int rank) const {
  std::vector<std::string> variables = by_program_.at(appnum_of(programs_, rank));
  // Wrapper scripts written for Open MPI's mpirun read these.
  const auto local_rank =
      std::lower_bound(local_ranks_.begin(), local_ranks_.end(), rank) - local_ranks_.begin();
  variables.push_back(concat("OMPI_COMM_WORLD_RANK=", rank));
  variables.push_back(concat("OMPI_COMM_WORLD_LOCAL_RANK=", local_rank));
  variables.push_back(concat("OMPI_COMM_WORLD_NODE_RANK=", local_rank));
  return variables;
}

}  // namespace upmi::pmix
