// Decides which method reaches the launcher.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "libupmi/client/backend.hpp"

namespace upmi::client {

// `simple` is the table behind that name; the libpmi2 drop-in brings its own.
// Throws with each method's reason if none works.
std::unique_ptr<Backend> select_backend(std::string_view methods, const upmi_plugin& simple,
                                        Trace& trace, upmi_deadline deadline);

struct Prospect {
  std::string name;
  upmi_prospect prospect;
  std::string reason;
};

// Goes as far as `select_backend` can without a word to the launcher.
std::vector<Prospect> survey_methods(std::string_view methods, Trace& trace);

}  // namespace upmi::client
