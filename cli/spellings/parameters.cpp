#include "cli/spellings/parameters.hpp"

#include <algorithm>
#include <cstdlib>
#include <unordered_set>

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

// mpirun and upmi pass parameters to their ranks as variables. If this process is such a rank, the
// variables were meant for the outer launcher. Only those about ssh and parameter files still hold.
process::Environment own_variables() {
  process::Environment variables = process::own_environment();
  if (first_set({"OMPI_COMM_WORLD_SIZE", "UPMI_SIZE"}) == nullptr) return variables;
  std::erase_if(variables, [](const std::string& each) {
    return !contains_any(process::name_of(each), {"_rsh_a", "_ssh_a", "_MCA_mca_"});
  });
  return variables;
}

}  // namespace

bool is_on(std::string_view value) {
  constexpr std::string_view offs[] = {"0",   "f",    "false",   "n",       "no",
                                       "off", "none", "disable", "disabled"};
  return std::ranges::count(offs, lower_case(value)) == 0;
}

std::vector<std::string> open_mpi_parameter_files(std::span<const Segment> segments) {
  std::unordered_set<std::string> seen;  // A file of programs may run one program on many lines.
  for (const Segment& each : segments) {
    const Program& program = each.program;
    if (!seen.insert(concat(program.directory, '\0', program.argv.front())).second) continue;
    const std::string library = mpi::open_mpi_of(program);
    if (library.empty()) continue;
    const Parameters given = Parameters({}, {}).with_options(program.environment);
    std::vector<std::string> paths =
        mpi::parameter_files_of(program, library, [&](std::string_view name) {
          const Parameter* found = given.find(name);
          return found != nullptr ? std::string_view(found->setting.text) : "";
        });
    // Only Open MPI 5's launcher reads this file, and not its library.
    paths.push_back(
        concat(mpi::variable_for(program, "HOME").value_or(""), "/.prte/mca-params.conf"));
    return paths;
  }
  return {};
}

Parameters::Parameters(std::span<const std::string> files,
                       std::span<const std::string> tune_files) {
  std::for_each(files.rbegin(), files.rend(), [this](const std::string& path) {
    add_file(mpi::read_parameter_file(path), Parameter::Source::file);
  });
  for (const std::string& path : tune_files) {
    const mpi::ParameterFile file = mpi::read_tune_file(path);
    add_file(file, Parameter::Source::tune_file);
    for (const auto& entry : file.parameters) {
      const std::string variable = "OMPI_MCA_" + entry.name;
      exported_.push_back(
          concat(variable, '=', environment_variable(variable.c_str()).value_or(entry.value)));
    }
  }
  add_variables(own_variables(), Parameter::Source::variable);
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

std::optional<Setting> Parameters::setting(std::string_view names) const {
  const Parameter* found = find(names);
  return found != nullptr ? std::optional(found->setting) : std::nullopt;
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
