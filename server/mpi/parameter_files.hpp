// Open MPI's files of parameters: mca-params.conf, and those of --tune.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/job/spec.hpp"

namespace upmi::mpi {

struct ParameterFile {
  struct Entry {
    std::string name;
    std::string value;
    std::string place;  // "FILE:LINE"
  };
  std::vector<Entry> parameters;      // "NAME = VALUE" and "--mca NAME VALUE", in the file's order.
  std::vector<std::string> exported;  // What follows each "-x": NAME or NAME=VALUE.
};

// Throws UsageError, with the line, unless the file can be read and understood.
ParameterFile read_tune_file(const std::string& path);
// As Open MPI does, this takes a missing file for an empty one, and skips a line that is wrong.
// Throws UsageError for a file that is too large, or is in UTF-16.
ParameterFile read_parameter_file(const std::string& path);

// Every file from which the program's Open MPI may take parameters. An earlier file wins, and not
// all need exist. `installed_file` is a library or a command of that installation. `parameter`
// gives the value that a variable or an option has for one of the parameters that name files, or
// "".
std::vector<std::string> parameter_files_of(
    const Program& program, const std::string& installed_file,
    const std::function<std::string_view(std::string_view)>& parameter);

}  // namespace upmi::mpi
