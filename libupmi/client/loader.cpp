#include "libupmi/client/loader.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <vector>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/layout.hpp"

namespace upmi::client {
namespace {

std::string resolved(const char* path) {
  const std::unique_ptr<char, decltype(&std::free)> result(realpath(path, nullptr), std::free);
  return result ? result.get() : "";
}

// Of the library or program that holds this code.
std::string own_directory() {
  Dl_info info{};
  void* object = nullptr;
  const bool found =
      dladdr1(reinterpret_cast<void*>(&own_directory), &info, &object, RTLD_DL_LINKMAP) != 0;
  const char* name = found ? static_cast<link_map*>(object)->l_name : "";
  const std::string file = resolved(*name != '\0' ? name : "/proc/self/exe");
  return file.substr(0, file.rfind('/'));
}

std::vector<std::string> search_path() {
  std::vector<std::string> directories;
  const std::string_view extra = trusted_variable("UPMI_PLUGIN_PATH").value_or("");
  for (const std::string_view directory : split(extra, ':')) {
    if (!directory.empty()) directories.emplace_back(directory);
  }
  const std::string own = own_directory();
  const std::string build_root = resolved(layout::build_root);
  if (!build_root.empty() && (own + '/').starts_with(build_root + '/')) {
    directories.emplace_back(layout::built_plugins);
  }
  // An installed tree may have been moved as a whole.
  for (const std::string_view home : split(layout::homes, ':')) {
    if (!own.ends_with(concat('/', home))) continue;
    directories.push_back(concat(own.substr(0, own.size() - home.size()), layout::plugins));
  }
  // A wheel has no links, so its Python package holds copies of the library and of the plugins.
  if (own.ends_with("/upmi") && std::ranges::count(directories, own + "/plugins") == 0) {
    directories.push_back(own + "/plugins");
  }
  if (std::ranges::count(directories, layout::installed_plugins) == 0) {
    directories.emplace_back(layout::installed_plugins);
  }
  return directories;
}

std::string locate(const std::string& name) {
  const std::string file = concat("upmi-", name, ".so");
  std::string searched;
  for (const std::string& directory : search_path()) {
    std::string path = concat(directory, '/', file);
    if (access(path.c_str(), F_OK) == 0) return path;
    append(searched, searched.empty() ? "" : ", ", printable(directory));
  }
  throw Failure(UPMI_ENOMETHOD, "no plugin ", file, " in ", searched,
                "; UPMI_PLUGIN_PATH adds directories");
}

// Whether this program was linked with -static. dlopen() then loads a second C library, in which
// threads do not work.
bool is_fully_static() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives addresses as numbers.
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(getauxval(AT_PHDR)),
                           getauxval(AT_PHNUM));
  return std::ranges::none_of(segments, [](const auto& each) { return each.p_type == PT_INTERP; });
}

// The libpmix that the launcher runs on, unless the program or LD_LIBRARY_PATH has chosen one.
// A process has room for only one, and an MPI library that is loaded later needs its launcher's.
std::string launchers_libpmix() {
  const char* const name = "libpmix.so.2";
  if (getauxval(AT_SECURE) != 0 || dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return {};
  for (const auto folder : split(environment_variable("LD_LIBRARY_PATH").value_or(""), ':')) {
    if (access(concat(folder, '/', name).c_str(), F_OK) == 0) return {};
  }
  const int launcher = launcher_that_set({"PMIX_NAMESPACE", "PMIX_RANK"});
  const std::string maps = read_proc(concat(launcher, "/maps"));
  for (const std::string_view row : split(maps, '\n')) {
    if (row.substr(row.rfind('/') + 1).starts_with(name)) {
      return std::string(row.substr(std::min(row.find('/'), row.size())));
    }
  }
  return {};
}

// Global, for the sake of plugins/pmix/open_mpi.hpp.
void* load_pmix_plugin(const std::string& file) {
  const auto load = [&] { return dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL); };
  if (const std::string path = pmix_server_is_ours() ? "" : launchers_libpmix(); !path.empty()) {
    const std::unique_ptr<void, int (*)(void*)> libpmix(dlopen(path.c_str(), RTLD_NOW), dlclose);
    if (void* const plugin = load()) return plugin;
  }
  return load();  // The launcher's may lack something that the plugin needs.
}

const char* missing_entry(const upmi_plugin& table) {
  if (table.open == nullptr) return "open";
  if (table.exchange == nullptr && table.put == nullptr) return "put";
  if (table.exchange == nullptr && table.barrier == nullptr) return "barrier";
  if (table.get == nullptr) return "get";
  if (table.abort == nullptr) return "abort";
  if (table.finalize == nullptr) return "finalize";
  if (table.close == nullptr) return "close";
  return nullptr;
}

}  // namespace

void LoadedPlugin::Unload::operator()(void* handle) const noexcept { dlclose(handle); }

LoadedPlugin::LoadedPlugin(const std::string& name, const std::string& path) {
  if (name == "pmix" && is_fully_static()) {
    throw Failure(UPMI_ENOMETHOD,
                  "a program that is linked with -static cannot load libpmix; link the C library "
                  "dynamically, or put upmi broker between the launcher and the program");
  }
  const std::string file = path.empty() ? locate(name) : path;
  handle_.reset(name == "pmix" ? load_pmix_plugin(file) : dlopen(file.c_str(), RTLD_NOW));
  if (!handle_) throw Failure(UPMI_ENOMETHOD, "cannot load ", printable(dlerror()));

  const auto* table = static_cast<const upmi_plugin*>(dlsym(handle_.get(), "upmi_plugin_table"));
  if (table == nullptr) {
    // It may be a launcher's library, and have left threads or exit handlers behind.
    [[maybe_unused]] const void* const never_unloaded = handle_.release();
    throw Failure(UPMI_ENOMETHOD, printable(file), " is no plugin: it lacks upmi_plugin_table; ",
                  name, ":PATH names the file upmi-", name,
                  ".so, and LD_LIBRARY_PATH chooses the libraries that it uses");
  }
  if (table->version != UPMI_PLUGIN_VERSION) {
    throw Failure(UPMI_ENOMETHOD, printable(file), " has plugin version ", table->version,
                  ", but this libupmi needs ", UPMI_PLUGIN_VERSION, "; rebuild the plugin");
  }
  std::memcpy(&table_, table, std::min(table->size, sizeof table_));
  if (const char* entry = missing_entry(table_)) {
    throw Failure(UPMI_ENOMETHOD, printable(file), " lacks the entry \"", entry, "\" in its table");
  }
}

}  // namespace upmi::client
