// The files of -configfile and --app: each line is what would stand between two colons.
#pragma once

#include <functional>
#include <string_view>

#include "cli/options.hpp"

namespace upmi::cli {

// Gives the words of each line, and its number. Quotes hold as in a shell, "#" starts a comment,
// and a backslash joins two lines. Throws UsageError with the file and line in front, also for one
// from `take`.
void for_each_program_line(std::string_view text, std::string_view file_name,
                           const std::function<void(Arguments, std::size_t)>& take);

}  // namespace upmi::cli
