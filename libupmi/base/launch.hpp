// What the environment says about how this process was started.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <optional>
#include <string>

#include "libupmi/base/text.hpp"

namespace upmi {

std::optional<int> environment_number(const char* name);

// The first of these variables that is set, or null.
const char* first_set(std::initializer_list<const char*> variables);

// A variable that shows one of Cray's launchers, or null.
const char* cray_evidence();

// Inside a step that srun started. A batch script and salloc's shell are not.
bool in_slurm_step();

// upmi's PMIx server tells its ranks which Slurm step it runs in, so that the tasks of a later step
// do not take its variables for their own.
constexpr const char* pmix_step_variable = "UPMI_PMIX_STEP";

// The step, as that variable holds it. `look_up` reads an environment.
template <class LookUp>
std::string slurm_step_name(const LookUp& look_up) {
  const auto step = look_up("SLURM_STEP_ID");
  return step ? concat(look_up("SLURM_JOB_ID").value_or(""), '.', *step) : "none";
}

// Whether PMI_FD is that of srun --mpi=pmi2.
bool pmi_server_is_slurms();

// Whether PMIX_NAMESPACE is one of upmi's launcher.
bool pmix_server_is_ours();

struct Launch {
  const char* variable;  // the one that shows it
  std::optional<int> rank;
  std::optional<int> size;
  std::optional<int> local_size;

  bool has_several_ranks() const { return size > 1 || local_size > 1 || rank > 0; }
};

// Launchers nest, and the outer one's variables stay set; this is the likeliest inner one.
// In doubt it is one of several ranks, since a singleton by mistake goes unnoticed.
std::optional<Launch> advertised_launch();

// Whether WORLD_SIZE is 1, inside a launch that may have other ranks. Such a process is a rank of
// that launch, since as torchrun's only worker it would run alone.
bool is_lone_worker_in_larger_job();

// Whether torchrun, or a launcher like it, has started this process as a worker, either inside a
// rank of another launcher or with no other launcher. Any PMI server that the variables lead to is
// then that rank's, and knows nothing of the workers.
bool is_torchrun_worker();

// These return the variable that leads to the server, or throw UPMI_ENOMETHOD.
const char* require_pmi_server();
const char* require_pmix_server();

// The socket that PMI_FD names, if it is set. Throws UPMI_ENOMETHOD if that is not the launcher's.
std::optional<int> inherited_socket();

// Whether `fd` is a socket that a launcher may have given this process.
bool could_be_inherited(int fd);

// Whether `fd` leads to a relay of libupmi in this process: see plugins/simple/relay.hpp.
bool is_relay_of_this_process(int fd);

// Says that this process will start no MPI, as upmi's own programs know. Its clients then need no
// relay, and send their finalize at once. A forked child has to say so itself.
void rule_out_mpi();
bool may_load_mpi();

// Throws UPMI_ELAUNCHER unless `fd` is still the socket that had this identity.
void require_same_socket(int fd, ino_t identity);

// Makes the launcher's socket close-on-exec.
void keep_from_children(int socket);

}  // namespace upmi
