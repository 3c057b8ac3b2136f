// Collects Open MPI's parameters from everywhere that mpirun would look.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/draft.hpp"
#include "server/mpi/parameter_files.hpp"

namespace upmi::cli::spellings {

struct Parameter {
  enum class Source : std::uint8_t { file, tune_file, variable, option };

  std::string name;  // Without OMPI_MCA_ or PRTE_MCA_, and with Open MPI 5's "prte_" as "orte_".
  Setting setting;
  Source source = Source::option;
};

// Whether that value of a parameter or a variable switches something on.
bool is_on(std::string_view value);

// A later parameter wins over an earlier one, and an empty value cancels it.
class Parameters {
 public:
  // What holds for all programs: `files`, of which an earlier one wins, `tune_files` and then the
  // variables. Throws UsageError.
  Parameters(std::span<const std::string> files, std::span<const std::string> tune_files);

  // A copy, with the parameters among the NAME=VALUE `variables` that options have set. `places`
  // has "FILE:LINE: " for each variable that a file of programs has set.
  using Places = std::map<std::string, std::string>;
  Parameters with_options(const std::vector<std::string>& variables,
                          const Places& places = {}) const;

  // `names` are one parameter's synonyms, with spaces between them. Null if it is not set.
  const Parameter* find(std::string_view names) const;
  std::optional<Setting> setting(std::string_view names) const;
  const std::vector<Parameter>& all() const { return all_; }

  // What the ranks get from tune files, from "-x" in any file, and from mca_base_env_list.
  std::vector<std::string> variables_for_ranks() const;

 private:
  void add_variables(const std::vector<std::string>& variables, Parameter::Source source,
                     const Places& places = {});
  void add_file(const mpi::ParameterFile& file, Parameter::Source source);

  std::vector<Parameter> all_;
  std::vector<std::string> exported_;  // NAME or NAME=VALUE.
};

// The parameter files for the first program that is linked with Open MPI. Empty if none is.
std::vector<std::string> open_mpi_parameter_files(std::span<const Segment> segments);

}  // namespace upmi::cli::spellings
