// What the environment says about how this process was started.
#pragma once

#include <initializer_list>
#include <optional>

namespace upmi::plugins {

std::optional<int> environment_number(const char* name);

// The first of these variables that is set, or null.
const char* first_set(std::initializer_list<const char*> variables);

// A variable that shows one of Cray's launchers, or null.
const char* cray_evidence();

// Inside a step that srun started. A batch script and salloc's shell are not.
bool in_slurm_step();

struct Launch {
  const char* variable;  // the one that shows it
  std::optional<int> rank;
  std::optional<int> size;

  bool has_several_ranks() const { return size > 1 || rank > 0; }
};

// Launchers nest, and the outer one's variables stay set; this is the likeliest inner one.
std::optional<Launch> advertised_launch();

// These return the variable that leads to the server, or throw UPMI_ENOMETHOD.
const char* require_pmi_server();
const char* require_pmix_server();

// The socket that PMI_FD names, if it is set. Throws UPMI_ENOMETHOD if that is not the launcher's.
std::optional<int> inherited_socket();

// Makes that socket close-on-exec.
void keep_from_children(int socket);

}  // namespace upmi::plugins
