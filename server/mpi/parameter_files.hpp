// Open MPI's files of parameters: mca-params.conf, and those of --tune.
#pragma once

#include <optional>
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
ParameterFile read_parameter_file(const std::string& path);

// The path of Open MPI's libmpi, if the program is linked with that.
std::optional<std::string> open_mpi_library_of(const Program& program);

// The files that this library reads unless it is told otherwise. An earlier file wins.
std::vector<std::string> default_parameter_files(const std::string& library,
                                                 const Program& program);

}  // namespace upmi::mpi
