#include "server/pmix/environment.hpp"

#include <unistd.h>

#include <cstdlib>

#include "libupmi/base/text.hpp"
#include "server/pmix/server.hpp"

namespace upmi::pmix {
namespace {

struct Setting {
  const char* name;
  const char* value;
};

constexpr Setting server_settings[] = {
    // With munged running the server would offer munge, which many clients lack and warn about.
    {"PMIX_MCA_psec", "native"},
    // The shared-memory stores differ between the versions of libpmix, and are slow to set up.
    {"PMIX_MCA_gds", "hash"},
    // A lost connection would otherwise be reported a second late.
    {"PMIX_MCA_pmix_event_caching_window", "0"},
};

std::vector<char*> variables_starting(std::string_view prefix) {
  std::vector<char*> found;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view{*entry}.starts_with(prefix)) found.push_back(*entry);
  }
  return found;
}

std::string name_of(std::string_view variable) { return std::string{take_until(variable, '=')}; }

}  // namespace

ServerEnvironment::ServerEnvironment() {
  for (char* variable : variables_starting("PMIX_")) {
    if (is_users_parameter(variable)) continue;
    hidden_.push_back(variable);
    unsetenv(name_of(variable).c_str());
  }
  for (const Setting& setting : server_settings) {
    if (std::getenv(setting.name) != nullptr) continue;
    added_.push_back(setting.name);
    setenv(setting.name, setting.value, 1);
  }
}

ServerEnvironment::~ServerEnvironment() {
  for (const char* name : added_) unsetenv(name);
  for (char* variable : hidden_) putenv(variable);
}

bool is_users_parameter(std::string_view variable) {
  return variable.starts_with("PMIX_MCA_") && variable != refusal_variable;
}

}  // namespace upmi::pmix
