#include "server/hosts/slurm_step.hpp"

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi {

std::vector<std::string> srun_arguments(std::span<const Host> hosts) {
  std::string names;
  for (const Host& host : hosts) append(names, names.empty() ? "" : ",", host.name);
  return {"srun",
          concat("--nodes=", hosts.size()),
          concat("--ntasks=", hosts.size()),
          "--ntasks-per-node=1",
          "--nodelist=" + names,
          "--whole",
          "--mem=0",
          "--overlap",
          "--cpu-bind=none",
          "--mpi=none",
          "--input=all",
          "--export=ALL",
          "--kill-on-bad-exit=0",
          "--wait=0"};
}

bool is_hidden_from_srun(std::string_view entry) {
  return starts_with_any(entry, {"SLURM_", "SLURMD_", "SRUN_"}) &&
         !starts_with_any(entry, {// How to reach the controller, and which job this is.
                                  "SLURM_CONF=", "SLURM_CONF_SERVER=", "SLURM_JWT=", "SLURM_SACK_",
                                  "SLURM_WORKING_CLUSTER=", "SLURM_STEPMGR=", "SLURM_NODE_ALIASES=",
                                  "SLURM_JOB_ID=", "SLURM_JOB_NAME=", "SLURM_HET_SIZE=",
                                  // What the user wants for every step, and only Slurm can give.
                                  "SLURM_NETWORK=", "SLURM_CPU_FREQ_REQ=", "SLURM_GPU_FREQ=",
                                  "SLURM_CONTAINER", "SLURM_SPANK_"});
}

std::vector<std::string> srun_settings(bool has_no_kill) {
  std::vector<std::string> settings;
  // Since 23.11, such a step gets everything, but loses --no-kill. Earlier releases ignore this.
  if (!has_no_kill) settings.emplace_back("SLURM_EXTERNAL_LAUNCHER=1");
  // An ordinary step inherits the job's request for GPUs, and works it out anew for its one task.
  // It inherits nothing if it has a request of its own. A count for each socket is such a request,
  // but means nothing for a step, which then gets all of the job's GPUs on each node.
  if (first_set({"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU"}) != nullptr ||
      contains_any(environment_variable("SLURM_TRES_PER_TASK").value_or(""), {"gres/gpu"})) {
    settings.emplace_back("SLURM_GPUS_PER_SOCKET=1");
  }
  return settings;
}

bool repeats_srun_option(std::string_view entry) {
  return starts_with_any(
      entry, {"SLURM_EXTERNAL_LAUNCHER=", "SLURM_GPUS_PER_SOCKET=", "SLURM_WHOLE=",
              "SLURM_OVERLAP=", "SLURM_MEM_PER_NODE=", "SLURM_MPI_TYPE=", "SLURM_CPU_BIND",
              "SLURM_EXPORT_ENV=", "SLURM_KILL_BAD_EXIT="});
}

bool describes_one_node(std::string_view entry) {
  return starts_with_any(entry, {"SLURMD_NODENAME=", "SLURM_CPUS_ON_NODE=", "SLURM_GPUS_ON_NODE=",
                                 "SLURM_JOB_GPUS=", "SLURM_STEP_GPUS=", "SLURM_TOPOLOGY_ADDR"});
}

}  // namespace upmi
