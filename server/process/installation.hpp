// Finds upmi's own files from the running program, in a build tree or under any prefix.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace upmi::process {

// A file that is installed in LIBDIR/upmi, and built in `build_folder` (such as "server/pmix").
std::optional<std::string> find_private_file(std::string_view name, std::string_view build_folder);

// For an error, if find_private_file() has not found `name`: where it should be, and what to do.
std::string describe_missing_file(std::string_view name);

// The absolute path of the upmi command. Throws if it is gone.
std::string upmi_command_path();

}  // namespace upmi::process
