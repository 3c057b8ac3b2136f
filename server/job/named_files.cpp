#include "server/job/named_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

// For a file that has yet to be made.
bool is_same_path(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return one.filename() == other.filename() && fs::absolute(one, ignored).lexically_normal() ==
                                                   fs::absolute(other, ignored).lexically_normal();
}

// The names in "--input=a,b", or in the script of `sh -c`.
std::vector<std::string_view> names_within(std::string_view word) {
  std::vector<std::string_view> names;
  while (!word.empty()) {
    const std::size_t end = std::min(word.find_first_of(" \t\n=,:;<>|&()'\""), word.size());
    if (end > 0) names.push_back(word.substr(0, end));
    word.remove_prefix(std::min(end + 1, word.size()));
  }
  return names;
}

bool is_named(const JobSpec& spec, const fs::path& path, bool exists) {
  const auto matches = [&](const fs::path& named) {
    return exists ? is_same_file(named, path) : is_same_path(named, path);
  };
  for (const Program& program : spec.programs) {
    const auto is_it = [&](std::string_view name) {
      return matches(fs::path(program.directory) / name);
    };
    for (const std::string& word : program.argv) {
      if (is_it(word) || std::ranges::any_of(names_within(word), is_it)) return true;
    }
  }
  return matches("/dev/stdin") || std::ranges::any_of(spec.named_files, matches);
}

}  // namespace

void require_not_named(const JobSpec& spec, const std::string& path, std::string_view what) {
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && (!S_ISREG(status.st_mode) || is_same_file(path, "/dev/stdout") ||
                 is_same_file(path, "/dev/stderr"))) {
    return;
  }
  if (!is_named(spec, path, exists)) return;
  throw UsageError(concat(what, " would overwrite ", quote(path),
                          ", which the command line names too; give ", what,
                          " a file name of its own"));
}

}  // namespace upmi
