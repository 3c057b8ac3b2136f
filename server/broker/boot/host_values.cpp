#include "server/broker/boot/host_values.hpp"

#include <algorithm>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/allocation.hpp"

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

HostValues find_host_values() {
  const char* job_variable = innermost_allocation_variable();
  if (job_variable == nullptr) return {};
  const process::Environment at_start = first_environment_with(job_variable).entries();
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

process::Environment values_of_flux_broker(const std::vector<std::string>& names) {
  if (names.empty()) return {};
  process::Environment values = InitialEnvironment(launcher_that_set({"FLUX_URI"})).entries();
  std::erase_if(values, [&](const std::string& entry) {
    return std::ranges::count(names, process::name_of(entry)) == 0;
  });
  return values;
}

}  // namespace upmi::broker
