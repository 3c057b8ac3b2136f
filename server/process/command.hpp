// A program made ready to run, once for all its ranks.
#pragma once

#include <string>
#include <vector>

#include "server/job/spec.hpp"
#include "server/process/environment.hpp"

namespace upmi::process {

// Throws StartError.
void enter_directory(const std::string& directory);

struct Command {
  std::string path;
  std::vector<std::string> argv;
  std::string directory;
  Environment environment;

  // Throws StartError.
  static Command prepare(const Program& program, Environment inherited);

  // For an errno value from exec.
  StartError exec_failure(int error) const;
};

}  // namespace upmi::process
