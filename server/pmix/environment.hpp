// The variables that libpmix must see while it starts, and those that MPI libraries need besides
// the ones it hands out.
#pragma once

#include <string>
#include <vector>

#include "server/job/spec.hpp"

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
  std::vector<char*> hidden_;
  std::vector<const char*> added_;
};

class RankEnvironment {
 public:
  RankEnvironment(const Job& job, int host, const std::string& directory);

  // NAME=VALUE. Leaves out each setting for which the user has made a choice.
  std::vector<std::string> of(int rank) const;

 private:
  std::vector<Program> programs_;
  std::vector<int> local_ranks_;
  std::vector<std::vector<std::string>> by_program_;
};

}  // namespace upmi::pmix
