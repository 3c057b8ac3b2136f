#include "server/broker/boot/host_values.hpp"

#include <unistd.h>

#include <algorithm>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/allocation.hpp"
#include "server/process/proc.hpp"

namespace upmi::broker {
namespace {

bool names_devices(std::string_view entry) {
  return starts_with_any(
      entry, {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES=", "ROCR_VISIBLE_DEVICES=",
              "HIP_VISIBLE_DEVICES=", "GPU_DEVICE_ORDINAL=", "ZE_AFFINITY_MASK=", "SGE_HGR_",
              "SGE_GPU=", "SGE_BINDING=", "LSB_BIND_"});
}

bool names_task(std::string_view entry) {
  return starts_with_any(entry, {"PBS_NODENUM=", "PBS_VNODENUM=", "PBS_TASKNUM=", "PBS_MOMPORT="});
}

bool names_folder(std::string_view entry) {
  return starts_with_any(entry, {"TMPDIR=", "TMP=", "SGE_JOB_SPOOL_DIR=", "LSF_JOB_TMPDIR="});
}

// The job's script is the furthest ancestor that began with the job's own variable.
process::Environment environment_of_job_script(const char* job_variable) {
  process::Environment found;
  for (int pid = getpid(); pid > 0; pid = parent_of(pid)) {
    const InitialEnvironment initial(pid);
    if (initial.value_of(job_variable) != environment_variable(job_variable)) break;
    found = initial.entries();
  }
  return found;
}

HostValues find_host_values() {
  const char* job_variable = scheduler_job_variable();
  if (job_variable == nullptr) job_variable = first_set({"PE_HOSTFILE", "PBS_NODEFILE"});
  if (job_variable == nullptr) return {};
  const process::Environment at_start = environment_of_job_script(job_variable);
  HostValues values;
  for (const std::string& entry : process::own_environment()) {
    if (std::ranges::count(at_start, entry) == 0) continue;
    if (names_devices(entry)) values.devices.push_back(entry);
    if (names_folder(entry)) values.folders.push_back(entry);
    if (names_task(entry)) values.task.push_back(entry);
  }
  return values;
}

}  // namespace

const HostValues& schedulers_host_values() {
  static const HostValues values = find_host_values();
  return values;
}

}  // namespace upmi::broker
