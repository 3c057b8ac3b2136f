#include "server/mpi/parameter_files.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <filesystem>

#include "libupmi/base/text.hpp"
#include "server/hosts/shell.hpp"
#include "server/hosts/text_file.hpp"
#include "server/mpi/needs.hpp"
#include "server/mpi/search.hpp"
#include "server/process/program_path.hpp"

namespace upmi::mpi {
namespace {

bool is_parameter_name(std::string_view word) {
  return !word.empty() && word.find_first_not_of(
                              "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVW"
                              "XYZ0123456789_-.") == std::string_view::npos;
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

// Distributions keep the files in /etc, and other installations beside their lib folder.
std::string settings_folder(const std::string& library, const Program& program) {
  if (const auto folder = variable_for(program, "OPAL_SYSCONFDIR")) return std::string(*folder);
  if (const auto prefix = variable_for(program, "OPAL_PREFIX")) return concat(*prefix, "/etc");
  std::error_code ignored;
  const std::filesystem::path real = std::filesystem::canonical(library, ignored);
  if (real.native().starts_with("/usr/lib64/openmpi/")) {
    utsname system{};
    uname(&system);
    return concat("/etc/openmpi-", system.machine);
  }
  if (real.native().starts_with("/usr/lib")) return "/etc/openmpi";
  return real.parent_path().parent_path() / "etc";
}

}  // namespace

ParameterFile read_tune_file(const std::string& path) { return Reader(path).read(false); }

ParameterFile read_parameter_file(const std::string& path) {
  return access(path.c_str(), R_OK) == 0 ? Reader(path).read(true) : ParameterFile{};
}

std::optional<std::string> open_mpi_library_of(const Program& program) {
  if (!needs_of(program).pmix) return std::nullopt;
  auto found =
      process::find_program(program.argv.at(0), program.directory, variable_for(program, "PATH"));
  auto elf = found ? ElfFile::open(found->path) : std::nullopt;
  if (!found || !elf) return std::nullopt;
  const auto library = LibrarySearch(program).find("libmpi.so.40", {found->path, std::move(*elf)});
  return library ? std::optional(library->path) : std::nullopt;
}

std::vector<std::string> default_parameter_files(const std::string& library,
                                                 const Program& program) {
  return {concat(variable_for(program, "HOME").value_or(""), "/.openmpi/mca-params.conf"),
          settings_folder(library, program) + "/openmpi-mca-params.conf"};
}

}  // namespace upmi::mpi
