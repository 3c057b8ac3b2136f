// The variables that lead ranks to the gate, and those that libpmix's server starts with.
#pragma once

#include <string>
#include <vector>

#include "server/job/spec.hpp"
#include "server/process/environment.hpp"

namespace upmi::pmix {

// The hosts' names as PMIx is told them, by host number.
std::vector<std::string> distinct_host_names(const Job& job);

// Where the gate listens. variables_for() gives what libpmix's PMIx_server_setup_fork would give,
// so that ranks can start before libpmix does.
struct Address {
  std::string job;
  int host = 0;
  std::string host_name;
  int port = 0;
  std::string directory;

  process::Environment variables_for(int nspace, int rank) const;
};

// A program's own libpmix, and the environment in which that program finds its parts.
struct OwnLibrary {
  std::string path;
  process::Environment environment;
};

// Without `own`, the server loads the libpmix that upmi was built with.
process::Environment server_environment(process::Environment launchers, const OwnLibrary* own);

}  // namespace upmi::pmix
