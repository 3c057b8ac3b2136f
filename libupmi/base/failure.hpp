// Errors are exceptions inside the library and its plugins, and statuses between them.
#pragma once

#include <upmi/upmi.h>

#include <stdexcept>
#include <type_traits>

#include "libupmi/base/text.hpp"

namespace upmi {

struct Failure : std::runtime_error {
  template <class... Pieces>
  explicit Failure(upmi_status kind, const Pieces&... pieces)
      : runtime_error(concat(pieces...)), status(kind) {}
  upmi_status status;
};

// For checks on the path of a get: out of line, the message costs nothing until it is needed.
template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void throw_failure(upmi_status status, Pieces... pieces) {
  throw Failure(status, pieces...);
}

inline upmi_status set_error(upmi_error* error, upmi_status status,
                             std::string_view text) noexcept {
  if (error != nullptr) {
    error->status = status;
    error->text[text.copy(error->text, sizeof error->text - 1)] = '\0';
  }
  return status;
}

// Describes the exception that is being handled.
upmi_status report_exception(upmi_error* error) noexcept;

// The wall at a C boundary. `body` returns a status, or nothing.
template <class Body>
upmi_status guarded(upmi_error* error, const Body& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return UPMI_OK;
    } else {
      return body();
    }
  } catch (...) {
    return report_exception(error);
  }
}

}  // namespace upmi
