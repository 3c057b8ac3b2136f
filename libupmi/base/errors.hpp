// Turns any exception into words for the user.
//
// upmi's own errors are a std::runtime_error, or derive from one, and their text is meant to be
// shown. The standard library's texts, such as "map::at", are not.
#pragma once

#include <exception>
#include <string>

namespace upmi {

// What failed and what to do. Use this on whatever is caught as a standard exception.
std::string explain(const std::exception& error);

}  // namespace upmi
