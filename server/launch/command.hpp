// A program made ready to run, once for all its ranks.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "server/job/spec.hpp"
#include "server/launch/environment.hpp"

namespace upmi::launch {

constexpr int not_executable_status = 126;
constexpr int not_found_status = 127;

// Why ranks cannot be started, and the job's status if that ends it.
struct StartError : std::runtime_error {
  StartError(int job_status, const std::string& text) : runtime_error(text), status(job_status) {}
  int status;
};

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

}  // namespace upmi::launch
