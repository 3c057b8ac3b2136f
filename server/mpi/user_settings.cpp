#include "server/mpi/user_settings.hpp"

#include <algorithm>
#include <filesystem>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/mpi/needs.hpp"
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

// A script hides the library. The likeliest installation is then the one whose tools are on the
// PATH, and after that a distribution's.
std::string likely_open_mpi_of(const Program& program) {
  if (std::string library = open_mpi_of(program); !library.empty() || program.links_mpi)
    return library;
  const auto tool = process::find_program("ompi_info", "", variable_for(program, "PATH"));
  return tool ? tool->path : "/usr/bin";
}

std::set<std::string> variables_in_files(const Program& program,
                                         const process::Environment& environment) {
  const auto parameter = [&](std::string_view name) {
    return value_of(concat(mca_prefix, name), environment).value_or("");
  };
  std::set<std::string> variables;
  for (const std::string& file :
       parameter_files_of(program, likely_open_mpi_of(program), parameter)) {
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
  if (const auto found = find_command(program, program.argv.at(0)))
    scripts.emplace_back(found->path);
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
