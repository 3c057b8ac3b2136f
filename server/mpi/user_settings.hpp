// What the user has set for the MPI libraries of one program, so that upmi's settings can give way.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "server/job/spec.hpp"
#include "server/process/environment.hpp"

namespace upmi::mpi {

// Open MPI ranks every variable above its parameter files, and takes no defaults from a launcher.
// So upmi reads those files too, and leaves out what they set.
//
// Each method takes the name of a variable, and knows that setting's other names.
class UserSettings {
 public:
  // `environment` is what the program's ranks share. Both arguments must outlive this object.
  UserSettings(const Program& program, const process::Environment& environment)
      : program_(program), environment_(environment) {}

  // Whether no variable and no parameter file has this setting, or one that clashes with it.
  bool allows_default(std::string_view variable);
  // The same for a setting that comes from an option of upmi's, which wins over a file's value.
  bool allows_option(std::string_view variable);

 private:
  bool is_in_environment(std::string_view variable) const;
  bool is_in_files(std::string_view variable);
  // Whether a wrapper names the variable, and so may set it once upmi has had its say.
  bool is_in_wrapper(std::string_view variable);

  const Program& program_;
  const process::Environment& environment_;
  // Both are read on first use.
  std::optional<std::set<std::string>> in_files_;  // As variables' names.
  std::optional<std::string> wrapper_text_;
};

}  // namespace upmi::mpi
