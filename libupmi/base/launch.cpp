#include "libupmi/base/launch.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"

namespace upmi {
namespace {

std::atomic<ino_t> kept_socket{0};

ino_t inode_of(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

bool is_pair_from_another_process(int socket) {
  for (const auto get_name : {getsockname, getpeername}) {
    sockaddr address{};
    socklen_t size = sizeof address;
    if (get_name(socket, &address, &size) < 0 || size != sizeof address.sa_family) return false;
  }
  ucred maker{};
  socklen_t size = sizeof maker;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0 && maker.pid != getpid();
}

// Why `fd` cannot be the launcher's socket, or null.
const char* defect_of(int fd) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) < 0 && errno == EBADF) return "closed";
  if (type != SOCK_STREAM) return "not a stream socket";
  // Nothing is inherited close-on-exec, but Node.js and Julia mark all that they inherit.
  const bool is_own = (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 && inode_of(fd) != kept_socket &&
                      !is_pair_from_another_process(fd);
  return is_own ? "a socket that this process opened" : nullptr;
}

struct Variables {
  const char* rank;
  const char* size = nullptr;
  const char* local_size = nullptr;
};

// Those that usually run inside others come first.
constexpr Variables launchers[] = {{"PMI_RANK", "PMI_SIZE", "PMI_LOCAL_SIZE"},
                                   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                   {"UPMI_RANK", "UPMI_SIZE"},
                                   {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
                                   {"PALS_RANKID", nullptr, "PALS_LOCAL_SIZE"},
                                   {"ALPS_APP_PE"},
                                   {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
                                   {"PMIX_RANK"}};

std::optional<Launch> read_launch(const Variables& names) {
  const auto read = [](const char* name) {
    return name != nullptr ? environment_number(name) : std::nullopt;
  };
  Launch launch{names.rank, read(names.rank), read(names.size), read(names.local_size)};
  if (!launch.rank && !launch.size) return std::nullopt;
  if (launch.size) launch.variable = names.size;
  return launch;
}

// An inner launcher would have closed the socket, or replaced these variables.
bool has_live_socket(const Launch& launch) {
  return std::string_view(launch.variable) == "PMI_SIZE" &&
         defect_of(environment_number("PMI_FD").value_or(-1)) == nullptr;
}

// Our own environment is the same whichever of srun and another launcher ran the other. The one
// that the task began with tells them apart.
bool began_inside_slurm_task(const Launch& launch) {
  const auto task = environment_number("SLURM_TASK_PID");
  if (!task) return false;
  try {
    const std::string began_with = concat('\0', read_file(concat("/proc/", *task, "/environ")));
    const auto holds = [&](const char* name) {
      const std::string_view value = environment_variable(name).value_or("");
      return began_with.find(concat('\0', name, '=', value, '\0')) != std::string::npos;
    };
    return holds("SLURM_TASK_PID") && !holds(launch.variable);
  } catch (const SystemError&) {
    return false;
  }
}

}  // namespace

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

bool pmix_server_is_ours() {
  return environment_variable("PMIX_NAMESPACE").value_or("").starts_with("upmi-");
}

std::optional<Launch> advertised_launch() {
  std::optional<Launch> first;
  for (const Variables& names : launchers) {
    const bool is_slurm = std::string_view(names.rank) == "SLURM_PROCID";
    if (is_slurm && !in_slurm_step()) continue;
    const auto launch = read_launch(names);
    if (!launch) continue;
    if (launch->has_several_ranks()) {
      if (first && is_slurm && began_inside_slurm_task(*first)) continue;
      return first && has_live_socket(*first) ? first : launch;
    }
    if (!first) first = launch;
  }
  return first;
}

const char* require_pmi_server() {
  if (const char* variable = first_set({"PMI_FD", "PMI_PORT"})) return variable;
  throw Failure(UPMI_ENOMETHOD, "neither PMI_FD nor PMI_PORT is set");
}

const char* require_pmix_server() {
  if (!environment_variable("PMIX_NAMESPACE")) {
    throw Failure(UPMI_ENOMETHOD, "PMIX_NAMESPACE is not set");
  }
  const auto servers_step = environment_variable(pmix_step_variable);
  if (servers_step && pmix_server_is_ours() && in_slurm_step() &&
      servers_step != slurm_step_name(environment_variable)) {
    throw Failure(UPMI_ENOMETHOD, "PMIX_NAMESPACE belongs to a rank of the upmi that ran srun");
  }
  return "PMIX_NAMESPACE";
}

std::optional<int> inherited_socket() {
  const auto text = environment_variable("PMI_FD");
  if (!text) return std::nullopt;
  const int fd = parse_number<int>(*text).value_or(-1);
  if (fd < 0) throw Failure(UPMI_ENOMETHOD, "PMI_FD is ", quote(*text), ", not a descriptor");
  const char* const defect = defect_of(fd);
  if (defect == nullptr) return fd;
  throw Failure(UPMI_ENOMETHOD, "PMI_FD names descriptor ", fd, ", which is ", defect,
                "; usually a wrapper closed it (sudo, ssh, a container, Python's subprocess), "
                "so have the wrapper pass it on");
}

void keep_from_children(int socket) {
  kept_socket = inode_of(socket);
  check(fcntl(socket, F_SETFD, FD_CLOEXEC), "make PMI_FD close-on-exec");
}

}  // namespace upmi
