// The variables that libpmix must see while it starts.
#pragma once

#include "server/process/environment.hpp"

namespace upmi::pmix {

// libpmix takes its parameters, and hints of who it is, from the process's environment. While this
// object lives, that holds upmi's parameters and nothing from an outer launcher's PMIx.
class ServerEnvironment {
 public:
  ServerEnvironment();
  ServerEnvironment(const ServerEnvironment&) = delete;
  ServerEnvironment& operator=(const ServerEnvironment&) = delete;
  ~ServerEnvironment();

 private:
  process::Environment before_ = process::own_environment();
};

}  // namespace upmi::pmix
