#include "plugins/common/launch.hpp"

#include <sys/socket.h>

#include "libupmi/base/system.hpp"
#include "plugins/common/failure.hpp"

namespace upmi::plugins {

std::optional<int> environment_number(const char* name) {
  return parse_number<int>(environment_variable(name).value_or(""));
}

const char* first_set(std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    if (environment_variable(name)) return name;
  }
  return nullptr;
}

const char* cray_evidence() { return first_set({"PMI_CONTROL_PORT", "PALS_APID", "ALPS_APP_ID"}); }

bool in_slurm_step() {
  // The batch and interactive steps have numbers that do not fit an int.
  return environment_number("SLURM_STEP_ID") >= 0 && environment_variable("SLURM_STEP_NUM_TASKS");
}

std::optional<Launch> advertised_launch() {
  struct Variables {
    const char* rank;
    const char* size;
  };
  const auto read = [](Variables names) -> std::optional<Launch> {
    const auto rank = environment_number(names.rank);
    const auto size = names.size == nullptr ? std::nullopt : environment_number(names.size);
    if (!rank && !size) return std::nullopt;
    return Launch{size ? names.size : names.rank, rank, size};
  };
  constexpr Variables launchers[] = {
      {"PMI_RANK", "PMI_SIZE"},   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"UPMI_RANK", "UPMI_SIZE"}, {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
      {"PALS_RANKID", nullptr},   {"ALPS_APP_PE", nullptr}};
  for (const Variables& names : launchers) {
    if (const auto launch = read(names)) return launch;
  }
  if (in_slurm_step()) return read({"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"});
  return read({"PMIX_RANK", nullptr});
}

std::optional<int> inherited_socket() {
  const auto text = environment_variable("PMI_FD");
  if (!text) return std::nullopt;
  const int fd = parse_number<int>(*text).value_or(-1);
  if (fd < 0) throw Failure(UPMI_ENOMETHOD, "PMI_FD is ", quote(*text), ", not a descriptor");
  int type = 0;
  socklen_t size = sizeof type;
  const bool failed = getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) < 0;
  if (type == SOCK_STREAM) return fd;
  throw Failure(UPMI_ENOMETHOD, "PMI_FD names descriptor ", fd, ", which is ",
                failed && errno == EBADF ? "closed" : "not a stream socket",
                "; usually a wrapper closed it (sudo, ssh, a container, Python's subprocess), "
                "so have the wrapper pass it on");
}

}  // namespace upmi::plugins
