#include "server/hosts/slurm.hpp"

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/host_list.hpp"

namespace upmi {

std::vector<Host> slurm_allocation() {
  // In a heterogeneous job the usual variables are missing, or describe only the first component.
  if (environment_number("SLURM_HET_SIZE") > 1) {
    throw UsageError(
        "cannot spread over a heterogeneous Slurm allocation; start upmi broker on it with srun, "
        "or stay on this host with --launcher=local");
  }
  const auto nodes = environment_variable("SLURM_JOB_NODELIST");
  if (!nodes || !environment_variable("SLURM_JOB_ID")) return {};
  HostList list;
  list.add_list(*nodes, "SLURM_JOB_NODELIST");
  std::vector<Host> hosts = list.hosts();
  // Inside a step the tasks are the step's, and may cover only some of the job's nodes.
  for (const char* name : {"SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"}) {
    const auto counts = parse_slurm_counts(environment_variable(name).value_or(""), hosts.size());
    if (!counts) continue;
    for (std::size_t i = 0; i < hosts.size(); ++i) hosts[i].slots = (*counts)[i];
    break;
  }
  return hosts;
}

std::optional<std::vector<int>> parse_slurm_counts(std::string_view text, std::size_t nodes) {
  std::vector<int> counts;
  while (!text.empty()) {
    std::string_view item = take_until(text, ',');
    const bool is_repeated = contains_any(item, {"("});
    const auto count = parse_number<int>(take_until(item, '('));
    if (is_repeated && (!item.starts_with('x') || !item.ends_with(')'))) return std::nullopt;
    const auto repeats =
        is_repeated ? parse_number<std::size_t>(item.substr(1, item.size() - 2)) : 1;
    if (!count || *count < 1 || *count > max_ranks || !repeats ||
        *repeats > nodes - counts.size()) {
      return std::nullopt;
    }
    counts.insert(counts.end(), *repeats, *count);
  }
  if (counts.size() != nodes) return std::nullopt;
  return counts;
}

}  // namespace upmi
