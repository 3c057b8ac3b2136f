#include "server/mpi/user_settings.hpp"

#include <algorithm>
#include <filesystem>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/mpi/parameter_files.hpp"
#include "server/mpi/search.hpp"
#include "server/process/program_path.hpp"

namespace upmi::mpi {
namespace {

using std::filesystem::path;

constexpr std::string_view mca_prefix = "OMPI_MCA_";
constexpr std::string_view cvar_prefix = "MPIR_CVAR_";

// The library refuses to have both of a pair, or lets the first override the second.
constexpr std::pair<std::string_view, std::string_view> rival_settings[] = {
    {"OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_btl_tcp_if_exclude"},
    {"OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"},
    {"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "MPIR_CVAR_NETWORK_IFACE"},
    {"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME"},
    {"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "MPIR_CVAR_INTERFACE_HOSTNAME"}};

// Open MPI also takes a name with its project in front, and the MPICH family has other prefixes.
std::vector<std::string> spellings_of(std::string_view variable) {
  std::vector<std::string> all = {std::string(variable)};
  if (variable.starts_with(mca_prefix)) {
    for (const char* project : {"opal_", "ompi_"})
      all.push_back(concat(mca_prefix, project, variable.substr(mca_prefix.size())));
  } else if (variable.starts_with(cvar_prefix)) {
    for (const char* prefix : {"MPICH_", "MPIR_PARAM_", "MVP_"})
      all.push_back(concat(prefix, variable.substr(cvar_prefix.size())));
  }
  return all;
}

std::optional<std::string_view> value_of(std::string_view variable,
                                         const process::Environment& environment) {
  for (const std::string& name : spellings_of(variable)) {
    if (const auto value = process::look_up(environment, name)) return value;
  }
  return std::nullopt;
}

std::optional<std::string> open_mpi_on_path(const Program& program) {
  const auto tool = process::find_program("ompi_info", "", variable_for(program, "PATH"));
  auto elf = tool ? ElfFile::open(tool->path) : std::nullopt;
  if (!tool || !elf) return std::nullopt;
  const auto library = LibrarySearch(program).find("libmpi.so.40", {tool->path, std::move(*elf)});
  return library ? std::optional(library->path) : std::nullopt;
}

// A wrapper hides the library. One of its first arguments may be the path of the program. Failing
// that, the likeliest installation is the one whose tools are on the PATH.
std::optional<std::string> likely_open_mpi_of(const Program& program) {
  if (program.links_mpi) return open_mpi_library_of(program);
  constexpr std::size_t most_words = 16;
  Program candidate{.directory = program.directory, .environment = program.environment};
  for (std::size_t i = 0; i < std::min(program.argv.size(), most_words); ++i) {
    if (!contains_any(program.argv[i], {"/"})) continue;
    candidate.argv = {program.argv[i]};
    if (auto library = open_mpi_library_of(candidate)) return library;
  }
  return open_mpi_on_path(program);
}

// Every file from which the program's Open MPI may take parameters. Not all need exist.
std::vector<path> parameter_files_of(const Program& program,
                                     const process::Environment& environment) {
  const auto list = [&](std::string_view parameter, char separator) {
    return split(value_of(concat(mca_prefix, parameter), environment).value_or(""), separator);
  };
  std::vector<path> files;
  for (const std::string_view name : list("mca_base_param_files", ',')) files.emplace_back(name);
  if (files == std::vector<path>{"none"}) return {};

  // With no installation in sight, a distribution's is the last guess.
  const auto standard =
      default_parameter_files(likely_open_mpi_of(program).value_or("/usr/lib"), program);
  if (files.empty()) files.assign(standard.begin(), standard.end());
  const path settings = path(standard.back()).parent_path();
  files.push_back(settings / "openmpi-mca-params-override.conf");
  for (const std::string_view name : list("mca_param_files", ',')) files.emplace_back(name);

  // The files of --tune and -am are looked for along a path.
  std::vector<path> folders = {".", settings / "../share/openmpi/amca-param-sets",
                               "/usr/share/openmpi/amca-param-sets"};
  for (const char* parameter : {"mca_base_param_file_path", "mca_base_param_file_path_force"}) {
    for (const std::string_view folder : list(parameter, ':')) folders.emplace_back(folder);
  }
  const auto search = [&](const std::vector<std::string_view>& names) {
    for (const std::string_view name : names) {
      for (const path& folder : folders) files.push_back(folder / name);
    }
  };
  search(list("mca_base_envar_file_prefix", ','));
  search(list("mca_base_param_file_prefix", ':'));
  return files;
}

std::set<std::string> variables_in_files(const Program& program,
                                         const process::Environment& environment) {
  std::set<std::string> variables;
  for (const path& name : parameter_files_of(program, environment)) {
    const path file = program.directory / name;
    // Reading a pipe could block, and would take its text away from the library.
    if (std::error_code ignored; !is_regular_file(file, ignored)) continue;
    try {
      for (const ParameterFile::Entry& entry : read_parameter_file(file).parameters)
        variables.insert(concat(mca_prefix, entry.name));
    } catch (const UsageError&) {
      continue;  // The program may well not be Open MPI's. If it is, the library will complain.
    }
  }
  return variables;
}

// The command's words, and the text of the script that it is or that it gives to an interpreter.
std::string text_of_wrapper(const Program& program) {
  constexpr std::uintmax_t largest_script = 64 << 10;
  std::string text;
  for (const std::string& word : program.argv) append(text, word, ' ');
  std::vector<path> scripts;
  if (const auto found = process::find_program(program.argv.at(0), program.directory,
                                               variable_for(program, "PATH"))) {
    scripts.emplace_back(found->path);
  }
  if (program.argv.size() > 1) scripts.push_back(path(program.directory) / program.argv[1]);
  for (const path& script : scripts) {
    // It fails for anything but a regular file, and the files of /proc show a size of 0.
    std::error_code error;
    const std::uintmax_t size = file_size(script, error);
    if (error || size == 0 || size > largest_script) continue;
    try {
      text += read_file(script, largest_script);
    } catch (const SystemError&) {
      continue;  // A program need not be readable.
    }
  }
  return text;
}

}  // namespace

bool UserSettings::allows_default(std::string_view variable) {
  return allows_option(variable) && !is_in_files(variable);
}

bool UserSettings::allows_option(std::string_view variable) {
  return !is_in_environment(variable) &&
         std::ranges::none_of(rival_settings, [&](const auto& pair) {
           return pair.first == variable &&
                  (is_in_environment(pair.second) || is_in_files(pair.second) ||
                   is_in_wrapper(pair.second));
         });
}

bool UserSettings::is_in_environment(std::string_view variable) const {
  return value_of(variable, environment_).has_value();
}

bool UserSettings::is_in_wrapper(std::string_view variable) {
  if (program_.links_mpi || !variable.starts_with(mca_prefix)) return false;
  if (!wrapper_text_) wrapper_text_ = text_of_wrapper(program_);
  return contains_any(*wrapper_text_, {variable});
}

bool UserSettings::is_in_files(std::string_view variable) {
  if (!variable.starts_with(mca_prefix)) return false;
  if (!in_files_) in_files_ = variables_in_files(program_, environment_);
  return std::ranges::any_of(spellings_of(variable),
                             [&](const std::string& name) { return in_files_->contains(name); });
}

}  // namespace upmi::mpi
