#include "server/mpi/parameter_files.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "libupmi/base/text.hpp"
#include "server/hosts/shell.hpp"
#include "server/hosts/text_file.hpp"
#include "server/mpi/search.hpp"

namespace upmi::mpi {
namespace {

bool is_parameter_name(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  });
}

class Reader {
 public:
  explicit Reader(std::string path) : path_(std::move(path)) {}

  ParameterFile read(bool skips_bad_lines) {
    for_each_line(read_text_file(path_), path_, [&](std::string_view line, std::size_t number) {
      place_ = concat(printable(path_), ':', number);
      line = without_comment(trim(line));
      if (line.empty() || take_line(line) || skips_bad_lines) return;
      throw UsageError(concat("cannot understand ", quote(line, 80),
                              "; write NAME = VALUE, --mca NAME VALUE or -x NAME=VALUE"));
    });
    return std::move(file_);
  }

 private:
  // A comment begins a line. Later on, its mark is a part of the value.
  std::string_view without_comment(std::string_view line) {
    in_block_comment_ |= line.starts_with("/*");
    if (in_block_comment_) {
      const std::size_t end = line.find("*/");
      in_block_comment_ = end == std::string_view::npos;
      line = in_block_comment_ ? "" : trim(line.substr(end + 2));
    }
    return starts_with_any(line, {"#", "//"}) ? "" : line;
  }

  // These two return whether they understood the line.
  bool take_line(std::string_view line) {
    if (line.starts_with('-')) return take_options(line);
    if (!contains_any(line, {"="})) return false;
    const std::string name(trim(take_until(line, '=')));
    if (is_parameter_name(name))
      file_.parameters.push_back({name, std::string(trim(line)), place_});
    return is_parameter_name(name);
  }

  bool take_options(std::string_view line) {
    const auto all = split_shell_words(line);
    if (!all) return false;
    std::span<const std::string> words = *all;
    while (!words.empty() && !words[0].starts_with('#')) {
      const bool exports = words[0] == "-x" || words[0] == "--x";
      std::size_t taken = 0;
      if (exports && words.size() >= 4 && words[2] == "=") {
        file_.exported.push_back(concat(words[1], '=', words[3]));
        taken = 4;
      } else if (exports && words.size() >= 2 &&
                 is_parameter_name(words[1].substr(0, words[1].find('=')))) {
        file_.exported.push_back(words[1]);
        taken = 2;
      } else if ((words[0] == "-mca" || words[0] == "--mca") && words.size() >= 3 &&
                 is_parameter_name(words[1])) {
        file_.parameters.push_back({words[1], words[2], place_});
        taken = 3;
      }
      if (taken == 0) return false;
      words = words.subspan(taken);
    }
    return true;
  }

  std::string path_;
  std::string place_;
  bool in_block_comment_ = false;
  ParameterFile file_;
};

// Distributions keep the files in /etc, and other installations beside their lib and bin.
std::string settings_folder(const std::string& installed_file, const Program& program) {
  if (const auto folder = variable_for(program, "OPAL_SYSCONFDIR")) return std::string(*folder);
  if (const auto prefix = variable_for(program, "OPAL_PREFIX")) return concat(*prefix, "/etc");
  std::error_code ignored;
  const std::filesystem::path real = std::filesystem::canonical(installed_file, ignored);
  if (real.native().starts_with("/usr/lib64/openmpi/")) {
    utsname system{};
    uname(&system);
    return concat("/etc/openmpi-", system.machine);
  }
  if (starts_with_any(real.native(), {"/usr/lib", "/usr/bin"})) return "/etc/openmpi";
  return real.parent_path().parent_path() / "etc";
}

}  // namespace

ParameterFile read_tune_file(const std::string& path) { return Reader(path).read(false); }

ParameterFile read_parameter_file(const std::string& path) {
  // Reading a pipe could block, and would take its text away from the library.
  std::error_code ignored;
  const bool is_there = std::filesystem::is_regular_file(path, ignored);
  return is_there && access(path.c_str(), R_OK) == 0 ? Reader(path).read(true) : ParameterFile{};
}

std::vector<std::string> parameter_files_of(
    const Program& program, const std::string& installed_file,
    const std::function<std::string_view(std::string_view)>& parameter) {
  std::string_view chosen = parameter("mca_base_param_files");
  if (chosen.empty()) chosen = parameter("mca_param_files");
  if (chosen == "none") return {};
  std::vector<std::string> files;
  const auto add = [&](const std::filesystem::path& file) {
    files.push_back(program.directory / file);
  };
  const std::filesystem::path settings = settings_folder(installed_file, program);
  add(settings / "openmpi-mca-params-override.conf");

  // The files of --tune and -am are looked for along a path.
  std::vector<std::filesystem::path> folders;
  for (const char* name : {"mca_base_param_file_path_force", "mca_base_param_file_path"}) {
    for (const std::string_view folder : split(parameter(name), ':')) folders.emplace_back(folder);
  }
  folders.insert(folders.end(), {"", settings / "../share/openmpi/amca-param-sets",
                                 "/usr/share/openmpi/amca-param-sets"});
  for (const auto& [name, separator] : {std::pair("mca_base_envar_file_prefix", ','),
                                        std::pair("mca_base_param_file_prefix", ':')}) {
    for (const std::string_view file : split(parameter(name), separator)) {
      for (const std::filesystem::path& folder : folders) add(folder / file);
    }
  }
  for (const std::string_view file : split(chosen, ',')) add(file);
  if (!chosen.empty()) return files;
  add(concat(variable_for(program, "HOME").value_or(""), "/.openmpi/mca-params.conf"));
  add(settings / "openmpi-mca-params.conf");
  return files;
}

}  // namespace upmi::mpi
