#include "server/process/environment.hpp"

#include <unistd.h>

#include <algorithm>

namespace upmi::process {
namespace {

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

}  // namespace

std::string_view name_of(std::string_view entry) { return entry.substr(0, entry.find('=')); }

std::optional<std::string_view> look_up(const Environment& environment, std::string_view name) {
  for (const std::string_view entry : environment) {
    if (name_of(entry) == name && entry.size() > name.size()) return entry.substr(name.size() + 1);
  }
  return std::nullopt;
}

void assign(Environment& environment, std::string entry) {
  std::erase_if(environment,
                [&](const std::string& old) { return name_of(old) == name_of(entry); });
  environment.push_back(std::move(entry));
}

Environment own_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  return environment;
}

Environment without_outer_launcher(Environment environment) {
  std::erase_if(environment, [](const std::string& entry) {
    return std::any_of(std::begin(launcher_prefixes), std::end(launcher_prefixes),
                       [&](std::string_view prefix) { return entry.starts_with(prefix); });
  });
  return environment;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<const char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(word.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace upmi::process
