#include "plugins/simple/mpi_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"

// Naming them here makes a program that links MPI statically export them.
extern "C" {
__attribute__((weak, visibility("default"))) int PMPI_Initialized(int* answer);
__attribute__((weak, visibility("default"))) int PMPI_Finalized(int* answer);
}

namespace upmi::plugins::simple {
namespace {

using Stage = MpiLibrary::Stage;
using LibraryHandle = std::unique_ptr<void, int (*)(void*)>;

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* module, std::size_t /*size*/, void* list) -> int {
    return guarded(nullptr, [&] {
      static_cast<std::vector<std::string>*>(list)->emplace_back(module->dlpi_name);
    });
  };
  if (dl_iterate_phdr(add, &paths) != 0) throw std::bad_alloc();
  return paths;
}

bool has_name(std::string_view path, std::string_view prefix) {
  return path.substr(path.rfind('/') + 1).starts_with(prefix);
}

// Python loads libraries where dlsym() alone would not look.
LibraryHandle find_mpich(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (!has_name(path, "libmpi")) continue;
    LibraryHandle library(dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    if (library && dlsym(library.get(), "MPIR_Dup_fn") != nullptr) return library;
  }
  return {nullptr, dlclose};
}

template <class... Arguments>
auto function_in(const LibraryHandle& library, const char* name) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library.get(), name));
}

Stage ask_stage(int (*initialized)(int*), int (*finalized)(int*)) {
  const auto holds = [](int (*ask)(int*)) {
    int answer = 0;
    return ask != nullptr && ask(&answer) == 0 && answer != 0;
  };
  if (holds(finalized)) return Stage::finalized;
  return holds(initialized) ? Stage::initialised : Stage::unused;
}

// MPICH 4.0 and Intel MPI ignore MPIR_CVAR_PMI_VERSION. Ask only a library that is initialised.
bool knows_version_variable(const LibraryHandle& library) {
  const auto begin = function_in<int, int*>(library, "PMPI_T_init_thread");
  const auto look_up = function_in<const char*, int*>(library, "PMPI_T_cvar_get_index");
  const auto end = function_in<>(library, "PMPI_T_finalize");
  int unused = 0;
  if (begin == nullptr || look_up == nullptr || end == nullptr || begin(0, &unused) != 0) {
    return false;
  }
  const bool is_known = look_up("MPIR_CVAR_PMI_VERSION", &unused) == 0;
  end();
  return is_known;
}

// Intel MPI loads its PMI library only in MPI_Init. No other MPI reads this variable.
bool will_load_libpmi2(const LibraryHandle& library) {
  if (!has_name(environment_variable("I_MPI_PMI_LIBRARY").value_or(""), "libpmi2")) return false;
  if (!library) return true;
  std::string version(8192, '\0');  // MPICH's MPI_MAX_LIBRARY_VERSION_STRING
  int length = 0;
  const auto describe = function_in<char*, int*>(library, "PMPI_Get_library_version");
  return describe != nullptr && describe(version.data(), &length) == 0 &&
         version.starts_with("Intel");
}

}  // namespace

MpiLibrary MpiLibrary::find() {
  const std::vector<std::string> paths = loaded_libraries();
  const auto is_loaded = [&](std::string_view prefix) {
    return std::ranges::any_of(paths, [&](const auto& path) { return has_name(path, prefix); });
  };
  // Slurm's libpmi talks to srun, and leaves PMI_FD alone.
  if (is_loaded("libpmi.so") && pmi_server_is_slurms()) return {};

  const LibraryHandle library = find_mpich(paths);
  const bool is_static = PMPI_Initialized != nullptr && !is_loaded("libmpi");
  MpiLibrary mpi{.is_present = library || is_static};
  if (library) {
    mpi.stage = ask_stage(function_in<int*>(library, "PMPI_Initialized"),
                          function_in<int*>(library, "PMPI_Finalized"));
  } else if (is_static) {
    mpi.stage = ask_stage(PMPI_Initialized, PMPI_Finalized);
  }
  const bool can_be_asked = library && mpi.stage == Stage::initialised;
  mpi.speaks_pmi2 = (mpi.is_present && is_loaded("libpmi2.so")) ||
                    (!mpi.has_started() && will_load_libpmi2(library)) ||
                    (environment_variable("MPIR_CVAR_PMI_VERSION") == "2" &&
                     (!can_be_asked || knows_version_variable(library)));
  return mpi;
}

}  // namespace upmi::plugins::simple
