#include "server/pmix/environment.hpp"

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

// The others are an outer launcher's, or meant for the program's own libpmix, like its prefix.
bool is_hidden(std::string_view entry) {
  return (entry.starts_with("PMIX_") && !entry.starts_with("PMIX_MCA_")) ||
         entry == refusal_variable;
}

}  // namespace

ServerEnvironment::ServerEnvironment() {
  process::Environment during = before_;
  std::erase_if(during, is_hidden);
  for (const Setting& setting : server_settings) {
    if (!process::look_up(during, setting.name))
      during.push_back(concat(setting.name, '=', setting.value));
  }
  process::replace_own_environment(std::move(during));
}

ServerEnvironment::~ServerEnvironment() { process::replace_own_environment(std::move(before_)); }

}  // namespace upmi::pmix
