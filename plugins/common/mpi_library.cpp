#include "plugins/common/mpi_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <memory>
#include <span>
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

namespace upmi::plugins {
namespace {

struct Module {
  std::string path;
  bool can_start_mpi = false;

  std::string_view name() const { return std::string_view(path).substr(path.rfind('/') + 1); }
};

// The names of the symbols that a loaded module imports or exports.
std::string_view symbol_names(const dl_phdr_info& module) {
  ElfW(Addr) start = 0;
  std::size_t size = 0;
  for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader holds addresses as numbers.
    const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(module.dlpi_addr + segment.p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_STRTAB) start = entry->d_un.d_ptr;
      if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
    }
  }
  // The loader has relocated it, unless the section is read-only.
  if (start < module.dlpi_addr) start += module.dlpi_addr;
  return {reinterpret_cast<const char*>(start), size};  // NOLINT(performance-no-int-to-ptr)
}

std::vector<Module> loaded_modules(bool read_symbols) {
  struct Listing {
    bool read_symbols;
    std::vector<Module> modules;
  } listing{read_symbols};
  const auto add = [](dl_phdr_info* module, std::size_t /*size*/, void* context) -> int {
    using namespace std::string_view_literals;
    Listing& into = *static_cast<Listing*>(context);
    return guarded(nullptr, [&] {
      const bool can_start =
          into.read_symbols && contains_any(symbol_names(*module),
                                            {"MPI_Init\0"sv, "MPI_Init_thread", "MPI_Session_init",
                                             "mpi_init_\0"sv, "mpi_init_thread_", "mpi_init_f08"});
      into.modules.push_back({module->dlpi_name, can_start});
    });
  };
  if (dl_iterate_phdr(add, &listing) != 0) throw std::bad_alloc();
  return std::move(listing.modules);
}

bool is_part_of_mpi(const Module& module) { return module.name().starts_with("libmpi"); }

using Question = int (*)(int*);

MpiLibrary::Stage ask_stage(Question initialized, Question finalized) {
  const auto holds = [](Question ask) {
    int answer = 0;
    return ask != nullptr && ask(&answer) == 0 && answer != 0;
  };
  using Stage = MpiLibrary::Stage;
  if (holds(finalized)) return Stage::finalized;
  return holds(initialized) ? Stage::initialised : Stage::expected;
}

// Python loads libraries where dlsym() alone would not look.
std::optional<MpiLibrary::Stage> stage_of(const Module& module, MpiLibrary::Family family) {
  const char* const mark =
      family == MpiLibrary::Family::mpich ? "MPIR_Dup_fn" : "ompi_mpi_comm_world";
  const std::unique_ptr<void, int (*)(void*)> library(
      dlopen(module.path.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
  if (!library || dlsym(library.get(), mark) == nullptr) return std::nullopt;
  const auto find = [&](const char* name) {
    return reinterpret_cast<Question>(dlsym(library.get(), name));
  };
  return ask_stage(find("PMPI_Initialized"), find("PMPI_Finalized"));
}

}  // namespace

MpiLibrary MpiLibrary::find(Family family) {
  if (environment_variable("UPMI_BESIDE_MPI") == "0") return {};
  std::optional<Stage> stage;
  std::string names(environment_variable("I_MPI_PMI_LIBRARY").value_or(""));
  bool is_static = PMPI_Initialized != nullptr;
  for (const Module& module : loaded_modules(false)) {
    if (is_part_of_mpi(module)) is_static = false;
    append(names, ' ', module.name());
    if (!stage && is_part_of_mpi(module)) stage = stage_of(module, family);
  }
  if (is_static) stage = ask_stage(PMPI_Initialized, PMPI_Finalized);
  if (!stage) return {};
  // Slurm's libpmi talks to srun, and leaves PMI_FD alone.
  if (pmi_server_is_slurms() && contains_any(names, {"libpmi.so"})) return {};
  // Many programs have MPI only because HDF5 or the like links it.
  const auto is_caller = [](const Module& each) {
    return each.can_start_mpi && !is_part_of_mpi(each);
  };
  if (stage == Stage::expected && !is_static &&
      std::ranges::none_of(loaded_modules(true), is_caller)) {
    return {};
  }
  return {*stage, contains_any(names, {"libpmi2.so"}) ||
                      environment_variable("MPIR_CVAR_PMI_VERSION") == "2"};
}

}  // namespace upmi::plugins
