#include "server/hosts/allocation.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/slurm.hpp"

namespace upmi {
namespace {

// To a scheduler, a host that is named once has one slot, which is not the same as giving none.
HostList file_named_by(const char* variable) {
  HostList list;
  list.add_default_file(std::string(environment_variable(variable).value_or("")), variable);
  return list.with_default_slots([](const Host& /*host*/) { return 1; });
}

// "a 2 b 1" if `counted`, and otherwise "a a b".
HostList words_of(const char* variable, bool counted) {
  std::vector<std::string_view> words = split(environment_variable(variable).value_or(""), ' ');
  std::erase(words, "");
  HostList list;
  for (std::size_t i = 0; i < words.size(); i += counted ? 2 : 1) {
    const std::string_view count = !counted ? "1" : i + 1 < words.size() ? words[i + 1] : "";
    list.add_list(concat(words[i], ':', count), variable);
  }
  return list;
}

}  // namespace

Allocation find_allocation() {
  // Slurm comes first, since its wrappers for Torque set PBS_NODEFILE too.
  if (std::vector<Host> hosts = slurm_allocation(); !hosts.empty()) {
    Allocation allocation{"Slurm", "slurm", Launcher::slurm};
    for (Host& host : hosts) allocation.nodes.add(std::move(host));
    return allocation;
  }
  if (const char* file = first_set({"PBS_NODEFILE"}))
    return {"PBS", "tm", Launcher::ssh, file_named_by(file), {}, {"pbs_tmrsh"}};
  if (const char* name = first_set({"LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE", "LSB_HOSTS"})) {
    const std::string_view form = name;
    const HostList nodes = form == "LSB_DJOB_HOSTFILE" ? file_named_by(name)
                                                       : words_of(name, form == "LSB_MCPU_HOSTS");
    return {"LSF", "lsf", Launcher::ssh, nodes, {"blaunch"}};
  }
  if (const char* file = first_set({"PE_HOSTFILE"})) {
    return {"Grid Engine",
            "gridengine",
            Launcher::ssh,
            file_named_by(file),
            {"qrsh", "-inherit", "-V"}};
  }
  return {};
}

const char* scheduler_job_variable() {
  return first_set({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_JOB_SPOOL_DIR"});
}

const char* innermost_allocation_variable() {
  const char* other = scheduler_job_variable();
  if (other == nullptr) other = first_set({"PE_HOSTFILE", "PBS_NODEFILE"});
  if (!environment_variable("FLUX_URI")) return other;
  return other != nullptr && first_environment_with(other).agrees_on("FLUX_URI") ? other
                                                                                 : "FLUX_URI";
}

bool is_flux_innermost() {
  const char* variable = innermost_allocation_variable();
  return variable != nullptr && std::string_view(variable) == "FLUX_URI";
}

bool is_from_outside_flux(const char* variable) {
  // A task of flux run is a rank inside the instance, whatever other launch its variables show.
  if (environment_variable("FLUX_TASK_RANK")) return false;
  return is_flux_innermost() && !first_environment_with(variable).agrees_on("FLUX_URI");
}

InitialEnvironment first_environment_with(const char* variable) {
  const std::vector<int> ancestors = ancestors_that_share({variable});
  return InitialEnvironment(ancestors.empty() ? getpid() : ancestors.back());
}

}  // namespace upmi
