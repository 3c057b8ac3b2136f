// Where a program is, as users of mpiexec expect it to be found.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace upmi::process {

struct FoundProgram {
  std::string path;  // Valid both from here and from the working directory.
  bool executable = false;
};

// Tries `search_path` for a name without "/"; then the working `directory`, if one is given; then
// the current one. An executable file wins over anything else of that name.
std::optional<FoundProgram> find_program(std::string_view name, std::string_view directory,
                                         std::optional<std::string_view> search_path);

}  // namespace upmi::process
