#include "server/hosts/allocation.hpp"

#include <algorithm>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/slurm.hpp"

namespace upmi {
namespace {

std::string_view value_of(const char* variable) {
  return environment_variable(variable).value_or("");
}

HostList file_named_by(const char* variable, HostList::Empty empty = HostList::Empty::refused) {
  HostList list;
  if (variable == nullptr) return list;
  try {
    list.add_file(std::string(value_of(variable)), empty);
  } catch (const UsageError& error) {
    throw UsageError(concat(error.what(), " (from ", variable, "; --hosts would replace it)"));
  }
  return list;
}

// "a 2 b 1" if `counted`, and otherwise "a a b".
HostList words_of(const char* variable, bool counted) {
  std::vector<std::string_view> words = split(value_of(variable), ' ');
  std::erase(words, "");
  HostList list;
  for (std::size_t i = 0; i < words.size(); i += counted ? 2 : 1) {
    const std::string_view count = !counted ? "1" : i + 1 < words.size() ? words[i + 1] : "";
    list.add_list(concat(words[i], ':', count), variable);
  }
  return list;
}

Allocation allocation_of(std::string_view scheduler, const HostList& list,
                         std::vector<std::string> login = {}) {
  Allocation allocation{scheduler, Launcher::ssh, list.hosts(), std::move(login), list.notices()};
  // Here a host that is named once has one slot, which is not the same as giving none.
  for (Host& host : allocation.hosts) host.slots = std::max(host.slots, 1);
  return allocation;
}

}  // namespace

Allocation find_allocation() {
  // Slurm comes first, since its wrappers for Torque set PBS_NODEFILE too.
  if (auto nodes = slurm_allocation(); !nodes.empty()) {
    return {"Slurm", Launcher::slurm, std::move(nodes)};
  }
  if (const char* file = first_set({"PBS_NODEFILE"}))
    return allocation_of("PBS", file_named_by(file));
  if (const char* name = first_set({"LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE", "LSB_HOSTS"})) {
    const std::string_view form = name;
    return allocation_of("LSF",
                         form == "LSB_DJOB_HOSTFILE" ? file_named_by(name)
                                                     : words_of(name, form == "LSB_MCPU_HOSTS"),
                         {"blaunch"});
  }
  if (const char* file = first_set({"PE_HOSTFILE"})) {
    return allocation_of("Grid Engine", file_named_by(file), {"qrsh", "-inherit", "-V"});
  }
  return {};
}

bool is_in_scheduler_job() {
  return first_set({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_JOB_SPOOL_DIR"}) != nullptr;
}

HostList hydras_host_file() {
  return file_named_by(first_set({"HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"}));
}

// The file that Open MPI installs holds only comments.
HostList open_mpis_host_file() {
  return file_named_by(
      first_set({"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"}),
      HostList::Empty::allowed);
}

std::vector<std::string> apply_slot_variables(std::vector<Host>& hosts, HostsFrom origin) {
  std::vector<std::string> notices;
  const auto apply = [&](const char* variable, bool replaces) {
    if (variable == nullptr) return;
    const int slots = environment_number(variable).value_or(0);
    bool applies = false;
    for (Host& host : hosts) {
      if (host.slots != 0 && !replaces) continue;
      applies = true;
      if (slots >= 1 && slots <= max_ranks) host.slots = slots;
    }
    if (!applies || (slots >= 1 && slots <= max_ranks)) return;
    notices.push_back(concat("ignoring ", variable, '=', printable(value_of(variable), 80),
                             ", which is not a number of slots; give one with --ppn"));
  };
  apply(first_set({"OMPI_MCA_orte_set_default_slots", "PRTE_MCA_prte_set_default_slots"}), false);
  // Intel MPI keeps to a scheduler's slots unless it is told not to.
  const std::string_view respect = value_of("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT");
  const bool overrules =
      respect == "0" || respect == "off" || respect == "no" || respect == "disable";
  if (origin != HostsFrom::scheduler || overrules) {
    apply(first_set({"I_MPI_PERHOST"}), origin != HostsFrom::options);
  }
  return notices;
}

}  // namespace upmi
