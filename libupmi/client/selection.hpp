// Decides which method reaches the launcher.
#pragma once

#include <memory>
#include <string_view>

#include "libupmi/client/backend.hpp"

namespace upmi::client {

// `simple` is the table behind that name; the libpmi2 drop-in brings its own.
// Throws with each method's reason if none works.
std::unique_ptr<Backend> select_backend(std::string_view methods, const upmi_plugin& simple,
                                        Trace& trace, upmi_deadline deadline);

// Goes as far as `select_backend` can without a word to the launcher, and visits each method.
void survey_methods(std::string_view methods, Trace& trace, upmi_method_visitor visit,
                    void* context);

}  // namespace upmi::client
