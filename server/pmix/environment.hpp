// The variables that libpmix must see while it starts.
#pragma once

#include <string_view>
#include <vector>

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

// Whether NAME=VALUE tunes libpmix at the user's wish, and is not the mark of an outer launcher.
bool is_users_parameter(std::string_view variable);

}  // namespace upmi::pmix
