#include "server/process/program_path.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <vector>

#include "libupmi/base/text.hpp"

namespace upmi::process {
namespace {

std::vector<std::string> candidates(std::string_view name, std::string_view directory,
                                    std::optional<std::string_view> search_path) {
  if (name.starts_with('/')) return {std::string(name)};
  std::vector<std::string> paths;
  if (name.find('/') == std::string_view::npos) {
    for (const auto folder : split(search_path.value_or("/usr/local/bin:/usr/bin:/bin"), ':')) {
      paths.push_back(concat(folder.empty() ? "." : folder, '/', name));
    }
  }
  if (!directory.empty()) paths.push_back(concat(directory, '/', name));
  paths.push_back(concat(name.starts_with("./") ? "" : "./", name));
  return paths;
}

}  // namespace

std::optional<FoundProgram> find_program(std::string_view name, std::string_view directory,
                                         std::optional<std::string_view> search_path) {
  std::optional<FoundProgram> found;
  if (name.empty()) return found;
  for (std::string& path : candidates(name, directory, search_path)) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) continue;
    const bool executable = S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0;
    if (executable || !found) found = {std::move(path), executable};
    if (executable) break;
  }
  char here[PATH_MAX];
  if (found && !directory.empty() && !found->path.starts_with('/') &&
      getcwd(here, sizeof here) != nullptr) {
    found->path = concat(here, '/', found->path);
  }
  return found;
}

}  // namespace upmi::process
