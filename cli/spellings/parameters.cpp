#include "cli/spellings/parameters.hpp"

#include <algorithm>
#include <cstdlib>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"
#include "server/mpi/needs.hpp"
#include "server/mpi/search.hpp"
#include "server/process/environment.hpp"

namespace upmi::cli::spellings {
namespace {

constexpr std::size_t prefix_size = std::string_view("OMPI_MCA_").size();

// Open MPI also takes a framework's parameter with its project in front, as in
// orte_rmaps_base_bynode. Any other prte_ parameter gets its name in Open MPI 4, with orte_.
std::string common_name(std::string_view name) {
  if (!starts_with_any(name, {"orte_", "prte_", "opal_"})) return std::string(name);
  const std::string_view rest = name.substr(5);
  if (starts_with_any(rest,
                      {"rmaps_", "ras_", "plm_", "hwloc_", "odls_", "iof_", "oob_", "state_"}) ||
      rest == "rmaps" || rest == "ras" || rest == "plm") {
    return std::string(rest);
  }
  return name.starts_with("prte_") ? concat("orte_", rest) : std::string(name);
}

// mpirun hands its options to its ranks as variables, and upmi its parameters. In a rank they have
// had their effect already. The way to log in, and the names of files, still hold.
process::Environment own_variables() {
  process::Environment variables = process::own_environment();
  if (first_set({"OMPI_COMM_WORLD_SIZE", "UPMI_SIZE"}) == nullptr) return variables;
  std::erase_if(variables, [](const std::string& each) {
    return !contains_any(process::name_of(each), {"_rsh_a", "_ssh_a", "_MCA_mca_"});
  });
  return variables;
}

// An earlier file wins. Only Open MPI 5's launcher reads the last one, and not its library.
std::vector<std::string> parameter_files(const Program& program) {
  const Parameters given = Parameters::of_job(nullptr, {}).with_options(program.environment);
  const auto value_of = [&](std::string_view name) {
    const Parameter* found = given.find(name);
    return found != nullptr ? std::string_view(found->setting.text) : "";
  };
  std::vector<std::string> paths =
      mpi::parameter_files_of(program, mpi::open_mpi_of(program), value_of);
  paths.push_back(
      concat(mpi::variable_for(program, "HOME").value_or(""), "/.prte/mca-params.conf"));
  return paths;
}

}  // namespace

bool is_on(std::string_view value) {
  constexpr std::string_view offs[] = {"0",   "f",    "false",   "n",       "no",
                                       "off", "none", "disable", "disabled"};
  return std::ranges::count(offs, lower_case(value)) == 0;
}

Parameters Parameters::of_job(const Program* open_mpi_program,
                              std::span<const std::string> tune_files) {
  Parameters parameters;
  if (open_mpi_program != nullptr) {
    std::vector<std::string> paths = parameter_files(*open_mpi_program);
    std::ranges::reverse(paths);
    for (const std::string& path : paths)
      parameters.add_file(mpi::read_parameter_file(path), Parameter::Source::file);
  }
  for (const std::string& path : tune_files) {
    const mpi::ParameterFile file = mpi::read_tune_file(path);
    parameters.add_file(file, Parameter::Source::tune_file);
    for (const auto& entry : file.parameters) {
      const std::string variable = "OMPI_MCA_" + entry.name;
      parameters.exported_.push_back(
          concat(variable, '=', environment_variable(variable.c_str()).value_or(entry.value)));
    }
  }
  parameters.add_variables(own_variables(), Parameter::Source::variable);
  return parameters;
}

void Parameters::add_file(const mpi::ParameterFile& file, Parameter::Source source) {
  for (const auto& [name, value, place] : file.parameters)
    all_.push_back({common_name(name), {concat(place, ": ", name), value}, source});
  exported_.insert(exported_.end(), file.exported.begin(), file.exported.end());
}

void Parameters::add_variables(const std::vector<std::string>& variables, Parameter::Source source,
                               const Places& places) {
  for (std::string_view value : variables) {
    if (!starts_with_any(value, {"OMPI_MCA_", "PRTE_MCA_"})) continue;
    const std::string_view variable = take_until(value, '=');
    const std::string_view name = variable.substr(prefix_size);
    std::string origin = printable(source == Parameter::Source::option ? name : variable);
    if (const auto place = places.find(std::string(variable)); place != places.end())
      origin.insert(0, place->second);
    all_.push_back({common_name(name), {origin, std::string(value)}, source});
  }
}

Parameters Parameters::with_options(const std::vector<std::string>& variables,
                                    const Places& places) const {
  Parameters more = *this;
  more.add_variables(variables, Parameter::Source::option, places);
  return more;
}

const Parameter* Parameters::find(std::string_view names) const {
  if (all_.empty()) return nullptr;
  const std::vector<std::string_view> synonyms = split(names, ' ');
  const auto last = std::find_if(all_.rbegin(), all_.rend(), [&](const Parameter& each) {
    return std::ranges::count(synonyms, each.name) > 0;
  });
  return last == all_.rend() || last->setting.text.empty() ? nullptr : &*last;
}

std::vector<std::string> Parameters::variables_for_ranks() const {
  std::vector<std::string> variables;
  const auto add = [&](const std::string& entry) {
    const bool has_value = contains_any(entry, {"="});
    const char* current = has_value ? nullptr : std::getenv(entry.c_str());
    if (has_value && !entry.starts_with('=')) variables.push_back(entry);
    if (current != nullptr) variables.push_back(concat(entry, '=', current));
  };
  std::ranges::for_each(exported_, add);
  if (const Parameter* list = find("mca_base_env_list")) {
    const Parameter* delimiter = find("mca_base_env_list_delimiter");
    for (const std::string_view entry :
         split(list->setting.text, delimiter != nullptr ? delimiter->setting.text.front() : ';'))
      add(std::string(entry));
  }
  return variables;
}

}  // namespace upmi::cli::spellings
