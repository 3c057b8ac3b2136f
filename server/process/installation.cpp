#include "server/process/installation.hpp"

#include <sys/auxv.h>

#include <climits>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <stdexcept>

#include "libupmi/base/text.hpp"

namespace upmi::process {
namespace {

std::optional<std::string> resolve(const char* path) {
  char resolved[PATH_MAX];
  if (realpath(path, resolved) == nullptr) return std::nullopt;
  return resolved;
}

std::string program_folder() {
  auto path = resolve("/proc/self/exe");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the auxiliary vector holds addresses as numbers.
  if (!path) path = resolve(reinterpret_cast<const char*>(getauxval(AT_EXECFN)));
  return path ? path->substr(0, path->rfind('/')) : ".";
}

std::optional<std::string> find_near_program(std::string_view name,
                                             std::initializer_list<std::string_view> folders) {
  static const std::string here = program_folder();
  for (const std::string_view folder : folders) {
    if (auto path = resolve(concat(here, '/', folder, '/', name).c_str())) return path;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_private_file(std::string_view name, std::string_view build_folder) {
  return find_near_program(name, {".", UPMI_BIN_TO_PRIVATE, concat("../", build_folder)});
}

std::string describe_missing_file(std::string_view name) {
  const std::filesystem::path path = concat(program_folder(), "/" UPMI_BIN_TO_PRIVATE "/", name);
  return concat("this upmi lacks its file ", printable(path.lexically_normal().string()),
                "; install upmi again, and if pip's --target left it out, use --prefix instead");
}

std::string upmi_command_path() {
  if (auto path = find_near_program("upmi", {".", UPMI_PRIVATE_TO_BIN})) return *path;
  throw std::runtime_error(
      concat("cannot find the upmi command from ", program_folder(), "; install upmi again"));
}

}  // namespace upmi::process
