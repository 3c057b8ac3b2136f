#include "libupmi/base/launch.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/processes.hpp"
#include "libupmi/base/sockets.hpp"

namespace upmi {
namespace {

std::atomic<ino_t> kept_socket{0};
std::atomic<pid_t> process_without_mpi{0};

// Why `fd` cannot be the launcher's socket, or null.
const char* defect_of(int fd) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) < 0 && errno == EBADF) return "closed";
  if (type != SOCK_STREAM) return "not a stream socket";
  // Nothing is inherited close-on-exec, but Node.js and Julia mark all that they inherit.
  const bool is_own = (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 &&
                      socket_identity(fd) != kept_socket && !is_pair_from_another_process(fd) &&
                      !is_relay_of_this_process(fd);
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
                                   {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
                                   {"MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE"},
                                   {"MPIRUN_RANK", "MPIRUN_NPROCS"},
                                   {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
                                   {"RANK", "WORLD_SIZE"},
                                   {"PMIX_RANK"}};

// A Flux instance that runs as upmi's ranks takes the PMI variables away from the programs that it
// starts. It does not know the others that upmi has set.
bool is_left_from_upmi(const Launch& launch) {
  return environment_variable("UPMI_CONNECTOR") && environment_variable("FLUX_URI") &&
         first_set({"PMI_FD", "PMI_RANK", "PMI_SIZE", "PMIX_NAMESPACE"}) == nullptr &&
         starts_with_any(launch.variable, {"UPMI_", "OMPI_"});
}

std::optional<Launch> read_launch(const Variables& names) {
  const auto read = [](const char* name) {
    return name != nullptr ? environment_number(name) : std::nullopt;
  };
  Launch launch{names.rank, read(names.rank), read(names.size), read(names.local_size)};
  if (!launch.rank && !launch.size) return std::nullopt;
  // Either of torchrun's names could be anybody's.
  if (std::string_view(names.rank) == "RANK" && !(launch.rank && launch.size)) return std::nullopt;
  if (launch.size) launch.variable = names.size;
  if (is_left_from_upmi(launch)) return std::nullopt;
  return launch;
}

// An inner launcher would have closed the socket, or replaced these variables.
bool has_live_socket(const Launch& launch) {
  return std::string_view(launch.variable) == "PMI_SIZE" &&
         could_be_inherited(environment_number("PMI_FD").value_or(-1));
}

// The environment that this Slurm task or batch script began with, if that can be read.
class TaskStart {
 public:
  // Otherwise the pid is of another node or job.
  bool is_known() const { return task_ > 0 && environment_.agrees_on("SLURM_TASK_PID"); }

  // Whether it already had the value that we have.
  bool holds(const char* name) const { return is_known() && environment_.agrees_on(name); }

  // Whether it is a batch script or salloc's shell. No variable tells, since these inherit those of
  // a step that submitted the job. The process above it does, and so does its control group.
  bool is_no_step() const {
    if (!is_known()) return false;
    const std::string title = read_proc(concat(parent_of(task_), "/cmdline"));
    const std::string job = concat("/job_", environment_variable("SLURM_JOB_ID").value_or(""));
    return (title.starts_with("slurmstepd") && contains_any(title, {".batch", ".interactive"})) ||
           contains_any(read_proc(concat(task_, "/cgroup")),
                        {job + "/step_batch", job + "/step_interactive"});
  }

 private:
  int task_ = environment_number("SLURM_TASK_PID").value_or(0);
  InitialEnvironment environment_{task_};
};

// Our own environment is the same whichever of srun and another launcher ran the other. The one
// that the task began with tells them apart.
bool began_inside_slurm_task(const Launch& launch) {
  const TaskStart start;
  return start.is_known() && !start.holds(launch.variable);
}

// A job that a rank submitted has that rank's variables, but is no part of its launch.
// The job may then start a launch of the same shape, whose server is another.
bool came_with_slurm_job(const Variables& names, const Launch& launch) {
  const TaskStart start;
  for (const char* name : {names.rank, names.size, "PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"}) {
    if (name != nullptr && environment_variable(name) && !start.holds(name)) return false;
  }
  return start.is_no_step() && !has_live_socket(launch);
}

// With one worker for each rank, the two launches are the same job.
bool workers_are_the_ranks() {
  // A wrapper of the rank may set LOCAL_WORLD_SIZE to the host's ranks. torchrun counts its own.
  if (environment_variable("TORCHELASTIC_RUN_ID") && environment_number("LOCAL_WORLD_SIZE") > 1) {
    return false;
  }
  for (const Variables& names : launchers) {
    if (std::string_view(names.rank) == "RANK") continue;
    if (std::string_view(names.rank) == "SLURM_PROCID" && !in_slurm_step()) continue;
    const auto launch = read_launch(names);
    if (!launch) continue;
    if (launch->size && launch->size != environment_number("WORLD_SIZE")) return false;
    return launch->rank == environment_number("RANK") ||
           environment_number("LOCAL_WORLD_SIZE") == 1;
  }
  return false;
}

// Our variables are the same whichever of torchrun and another launcher ran the other. But if a
// worker ran that launcher, every process of this rank has had the worker's from its start.
bool were_set_inside_rank(std::initializer_list<const char*> variables) {
  const auto in_this_rank = ancestors_that_share(
      {"PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE", "PMIX_NAMESPACE", "PMIX_RANK",
       "UPMI_CONNECTOR", "UPMI_RANK", "SLURM_STEP_ID", "SLURM_PROCID", "PALS_APID", "FLUX_JOB_ID"});
  return std::ranges::any_of(
      in_this_rank, [&](int pid) { return !InitialEnvironment(pid).agrees_on(variables); });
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
  return environment_number("SLURM_STEP_ID") >= 0 && environment_variable("SLURM_STEP_NUM_TASKS") &&
         !TaskStart().is_no_step();
}

bool pmi_server_is_slurms() {
  if (!environment_variable("PMI_JOBID") || !in_slurm_step()) return false;
  // A launcher that runs as a task of srun, as Hydra's proxies and Flux do, passes its variables
  // on.
  const int server = maker_of(environment_number("PMI_FD").value_or(-1));
  const std::string name = read_proc(concat(server, "/comm"));
  return name.empty() || name.starts_with("slurmstepd");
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
    if (!launch || (!is_slurm && came_with_slurm_job(names, *launch))) continue;
    if (launch->has_several_ranks()) {
      if (first && is_slurm && began_inside_slurm_task(*first)) continue;
      return first && has_live_socket(*first) ? first : launch;
    }
    if (!first) first = launch;
  }
  return first;
}

bool is_lone_worker_in_larger_job() {
  const auto launch = advertised_launch();
  if (environment_number("WORLD_SIZE") != 1 || !launch) return false;
  if (launch->has_several_ranks() || !launch->size) return true;
  // A launcher that has only PMIx does not show its size.
  return std::string_view(launch->variable) == "WORLD_SIZE" && environment_variable("PMIX_RANK");
}

bool is_torchrun_worker() {
  if (!environment_number("RANK") || !environment_number("LOCAL_RANK")) return false;
  if (is_lone_worker_in_larger_job()) return false;
  // torchrun itself numbers its workers, restarts them and closes PMI_FD. So they are a job of
  // their own even if each rank has only one.
  if (environment_variable("TORCHELASTIC_USE_AGENT_STORE") &&
      were_set_inside_rank({"TORCHELASTIC_RUN_ID"})) {
    return true;
  }
  return environment_number("WORLD_SIZE") > 1 && !workers_are_the_ranks() &&
         were_set_inside_rank({"RANK", "WORLD_SIZE", "LOCAL_RANK"});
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
                "so have the wrapper pass it on; but a child of a program that has joined the job "
                "gets none, and must not join again");
}

bool could_be_inherited(int fd) { return defect_of(fd) == nullptr; }

bool is_relay_of_this_process(int fd) {
  return maker_of(fd) == getpid() && fcntl(fd, F_GETOWN) == getpid();
}

void rule_out_mpi() { process_without_mpi = getpid(); }
bool may_load_mpi() { return process_without_mpi != getpid(); }

void require_same_socket(int fd, ino_t identity) {
  if (socket_identity(fd) == identity) return;
  throw Failure(UPMI_ELAUNCHER, "descriptor ", fd,
                " no longer leads to the launcher: other code in this process has closed it; "
                "make this call before that, or leave the descriptor open");
}

void keep_from_children(int socket) {
  kept_socket = socket_identity(socket);
  check(fcntl(socket, F_SETFD, FD_CLOEXEC), "make PMI_FD close-on-exec");
}

}  // namespace upmi
