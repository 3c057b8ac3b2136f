#include "server/hosts/slurm_tasks.hpp"

#include <algorithm>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/slurm.hpp"

namespace upmi {
namespace {

constexpr std::string_view step_nodes = "SLURM_STEP_NUM_NODES=";
// Linux refuses a variable of twice this size.
constexpr std::size_t longest_variable = std::size_t{64} << 10;

// "2(x3),1".
std::string format_counts(std::span<const int> counts) {
  std::string text;
  for (auto first = counts.begin(); first != counts.end();) {
    const auto end = std::find_if(first, counts.end(), [&](int count) { return count != *first; });
    append(text, text.empty() ? "" : ",", *first);
    if (end - first > 1) append(text, "(x", end - first, ')');
    first = end;
  }
  return text;
}

bool is_whole_allocation(std::span<const std::string> nodes) try {
  return std::ranges::equal(slurm_allocation(), nodes, {}, &Host::name);
} catch (const UsageError&) {
  return false;  // It is heterogeneous.
}

}  // namespace

bool describes_slurm_tasks(std::string_view entry) {
  return starts_with_any(
      entry, {"SLURM_PROCID=", "SLURM_LOCALID=", "SLURM_NODEID=", "SLURM_GTIDS=", "SLURM_TASK_PID=",
              "SLURM_NTASKS=", "SLURM_NPROCS=", "SLURM_NTASKS_PER_NODE=", "SLURM_TASKS_PER_NODE=",
              "SLURM_DISTRIBUTION=", "SLURM_STEP_NUM_TASKS=", "SLURM_STEP_TASKS_PER_NODE=",
              step_nodes, "SLURM_STEP_NODELIST="});
}

std::vector<std::string> slurm_job_variables(const Placement& placement,
                                             std::span<const std::string> nodes) {
  if (!environment_variable("SLURM_JOB_ID")) return {};
  // SLURM_STEP_NUM_TASKS stays unset. It tells libupmi that srun will answer Slurm's libpmi.
  std::vector<std::string> variables = {concat("SLURM_NTASKS=", placement.size),
                                        concat("SLURM_NPROCS=", placement.size)};
  std::vector<std::string> used;
  std::vector<int> counts;
  std::string list;
  for (int host = 0; host < std::ssize(nodes); ++host) {
    if (placement.count_on(host) == 0) continue;
    counts.push_back(placement.count_on(host));
    used.push_back(nodes[host]);
    append(list, list.empty() ? "" : ",", nodes[host]);
  }
  if (used.empty()) return variables;

  variables.push_back(concat(step_nodes, used.size()));
  variables.push_back("SLURM_STEP_TASKS_PER_NODE=" + format_counts(counts));
  if (std::count(counts.begin(), counts.end(), counts.front()) == std::ssize(counts)) {
    variables.push_back(concat("SLURM_NTASKS_PER_NODE=", counts.front()));
  }
  // Readers pair these counts with the job's list of nodes, and not with the step's.
  if (is_whole_allocation(used)) {
    variables.push_back("SLURM_TASKS_PER_NODE=" + format_counts(counts));
    list = environment_variable("SLURM_JOB_NODELIST").value_or("");
  }
  variables.push_back("SLURM_STEP_NODELIST=" + list);
  std::erase_if(variables, [](const std::string& each) { return each.size() > longest_variable; });
  return variables;
}

std::vector<std::string> slurm_rank_variables(const Job& job, int host, const RankPlace& place,
                                              bool spawned, bool in_step) {
  if (job.slurm_variables.empty() || spawned) return {};
  std::vector<std::string> variables = {concat("SLURM_PROCID=", place.rank),
                                        concat("SLURM_LOCALID=", place.local_rank)};
  for (const std::string& entry : job.slurm_variables) {
    if (entry.starts_with(step_nodes)) {
      const std::vector<int> used = job.placement.hosts();
      variables.push_back(
          concat("SLURM_NODEID=", std::ranges::lower_bound(used, host) - used.begin()));
    }
    if (in_step || !entry.starts_with("SLURM_STEP_")) variables.push_back(entry);
  }
  return variables;
}

}  // namespace upmi
