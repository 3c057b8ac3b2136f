#pragma once

#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <string>
#include <upmi/upmi.hpp>
#include <utility>
#include <vector>

#include "t/support/catch.hpp"

// Starts with no launcher in sight, whatever runs the tests.
class Environment {
 public:
  Environment(std::initializer_list<std::pair<const char*, std::string>> variables = {}) {
    std::vector<std::string> names;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view text = *entry;
      for (const char* prefix :
           {"PMI", "UPMI_", "SLURM_", "OMPI_", "FLUX_", "PALS_", "ALPS_", "TOY_"}) {
        if (text.starts_with(prefix)) names.emplace_back(text.substr(0, text.find('=')));
      }
    }
    for (const std::string& name : names) unsetenv(name.c_str());
    for (const auto& [name, value] : variables) set(name, value);
  }

  void set(const char* name, const std::string& value) const { setenv(name, value.c_str(), 1); }
};

inline upmi::Error failure_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const upmi::Error& error) {
    return error;
  }
  return {UPMI_OK, "no failure"};
}

inline upmi::Error failure_of_init(const upmi::Options& options = {}) {
  return failure_of([&] { const upmi::Client pmi(options); });
}

inline void check_failure(const upmi::Error& error, upmi_status status, const std::string& text) {
  CHECK(error.status() == status);
  CHECK_THAT(error.what(), Catch::Contains(text));
}
