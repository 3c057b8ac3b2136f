// Tells the source files that a program includes from those that its user has written.
#pragma once

#include <string_view>

#include "libupmi/base/text.hpp"

namespace upmi::look {

// The standard library's templates and checks are not where the user would look.
inline bool is_system_header(std::string_view path) {
  return path.starts_with("/usr/include/") ||
         contains_any(path, {"/include/c++/", "/upmi/upmi.hpp"});
}

}  // namespace upmi::look
