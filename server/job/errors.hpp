// Why a job did not start, and the status that upmi then exits with.
#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

#include "libupmi/base/text.hpp"

namespace upmi {

constexpr int usage_status = 2;
constexpr int not_executable_status = 126;
constexpr int not_found_status = 127;

struct StartError : std::runtime_error {
  StartError(int job_status, const std::string& text) : runtime_error(text), status(job_status) {}
  int status;
};

// Bad options or input files.
struct UsageError : StartError {
  explicit UsageError(const std::string& text) : StartError(usage_status, text) {}
};

// "FILE:LINE: ", with which an error about that line begins.
inline std::string place_of_line(std::string_view file, std::size_t line) {
  return concat(printable(file), ':', line, ": ");
}

// Returns the result of `action`. A StartError from `action` is thrown on with `place` in front.
// `place` comes from place_of_line(), or is empty.
template <class Action>
auto at_place(std::string_view place, const Action& action) try {
  return action();
} catch (const UsageError& error) {
  throw UsageError(std::string(place) + error.what());
} catch (const StartError& error) {
  throw StartError(error.status, std::string(place) + error.what());
}

// A StartError's own status, and 1 for any other error.
inline int status_of(const std::exception& error) {
  const auto* start_error = dynamic_cast<const StartError*>(&error);
  return start_error != nullptr ? start_error->status : 1;
}

}  // namespace upmi
