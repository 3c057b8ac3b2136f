// A program made ready to run, once for all its ranks.
#pragma once

#include <string>
#include <vector>

#include "server/job/spec.hpp"
#include "server/process/environment.hpp"

namespace upmi::process {

// Throws StartError.
void enter_directory(const std::string& directory);

// A program's directory, which may be empty, from the root.
std::string absolute(const std::string& directory);

struct Command {
  std::string path;
  std::vector<std::string> argv;
  std::string directory;
  Environment environment;

  // Searches the PATH of `environment`, and adds PWD for the program's directory.
  // Throws StartError.
  static Command prepare(const Program& program, Environment environment);

  // For an errno value from exec.
  StartError exec_failure(int error) const;
};

}  // namespace upmi::process
