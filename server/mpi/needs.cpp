#include "server/mpi/needs.hpp"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <initializer_list>

#include "libupmi/base/text.hpp"
#include "server/mpi/search.hpp"
#include "server/process/installation.hpp"
#include "server/process/proc.hpp"

namespace upmi::mpi {
namespace {

constexpr std::size_t max_libraries = 512;

bool is_named(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return starts_with_any(name.substr(name.rfind('/') + 1), prefixes);
}

bool links_any(const ElfFile& file, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(file.needed(), [&](auto& name) { return is_named(name, prefixes); });
}

bool is_runtime(std::string_view name) {
  return is_named(name, {"libc.so", "libm.so", "libdl.so", "librt.so", "libpthread.so",
                         "libstdc++.so", "libgcc_s.so", "ld-linux", "ld64.so"});
}

bool speaks_pmi(std::string_view name) {
  return is_named(name, {"libupmi.so", "libpmi.so", "libpmi2.so"});
}

bool speaks_pmix(std::string_view name) {
  return is_named(name, {"libpmix.so", "libopen-pal", "libopen-rte", "libopen_mpi.so"});
}

bool is_named_like_open_mpi(std::string_view name) { return is_named(name, {"libmpi.so.40"}); }

bool is_named_like_mpich(std::string_view name) {
  return is_named(name, {"libmpich.so", "libmpi.so.12"});
}

// Open MPI 4 loads libpmix later, or contains it. Later versions link it, and the longest way
// there is that of Open MPI 6: libmpi, libopen_mpi, libopen-pal, libpmix.
std::string find_libpmix(LibrarySearch& search, const std::string& name, const LinkedFile& user,
                         int steps_left = 3) {
  const auto library = search.find(name, user);
  if (!library) return {};
  if (is_named(name, {"libpmix.so"})) return library->path;
  for (const std::string& below : library->elf.needed()) {
    if (steps_left == 0 || !speaks_pmix(below)) continue;
    std::string path = find_libpmix(search, below, *library, steps_left - 1);
    if (!path.empty()) return path;
  }
  return {};
}

constexpr const char* pmi_libraries[] = {"libpmi.so.0", "libpmi2.so.0"};

// Cray's PMI knows only Cray's launchers, and under any other makes each rank a job of one.
// Its libpmi may be no more than a front for its libpmi2.
bool is_crays(LibrarySearch& search, const LinkedFile& library) {
  const auto shows_cray = [](const ElfFile& file) {
    return file.names_symbol("PMI_Get_numpes_on_smp") || links_any(file, {"libpals.so", "libalps"});
  };
  if (shows_cray(library.elf)) return true;
  if (std::ranges::count(library.elf.needed(), "libpmi2.so.0") == 0) return false;
  const auto below = search.find("libpmi2.so.0", library);
  return below && shows_cray(below->elf);
}

void note_drop_ins(LibrarySearch& search, const LinkedFile& user, Needs& needs) {
  for (const std::string name : pmi_libraries) {
    if (std::ranges::count(user.elf.needed(), name) == 0) continue;
    const auto library = search.find(name, user);
    // Slurm's libpmi exchanges nothing under upmi, but its libpmi2 speaks on PMI_FD.
    const bool is_slurms = library && name == "libpmi.so.0" && library->elf.names_symbol("slurm_");
    if (!library || is_slurms || is_crays(search, *library)) needs.drop_ins.insert(name);
  }
}

// The name alone is not enough: a user's own MPI program may be called mpirun or flux, and its
// ranks would then run as jobs of one.
bool is_launcher(std::string_view command, const ElfFile& file) {
  command.remove_prefix(command.rfind('/') + 1);
  const std::string_view stem = take_until(command, '.');
  if (stem == "flux" || stem == "flux-broker") return links_any(file, {"libflux-core.so"});
  constexpr std::string_view stems[] = {"mpirun", "mpiexec", "orterun", "prterun"};
  constexpr std::string_view suffixes[] = {"", "hydra", "mpich", "openmpi"};
  return std::ranges::count(stems, stem) > 0 && std::ranges::count(suffixes, command) > 0 &&
         !links_any(file, {"libmpi", "libupmi"});
}

bool names_any(const ElfFile& file, std::initializer_list<std::string_view> symbols) {
  return std::ranges::any_of(symbols,
                             [&](std::string_view each) { return file.names_symbol(each); });
}

// A system tool such as gzip, tar or ls refuses to write to a terminal, or writes something else
// there. Shells, interpreters and wrappers may ask too, but the programs that they run need the
// terminal. So does a user's own program, which asks for the sake of colours or a prompt.
bool is_tool_that_asks_for_terminal(const Program& program, const LinkedFile& file) {
  if (!starts_with_any(file.path, {"/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"}) ||
      !file.elf.names_symbol("isatty") || file.elf.names_symbol("dlopen") ||
      process::is_path_of_shell(file.path)) {
    return false;
  }
  const auto is_program = [&](const std::string& word) {
    const auto found = find_command(program, word);
    return found && found->executable;
  };
  return !names_any(file.elf, {"execv", "execl", "posix_spawn"}) ||
         std::none_of(program.argv.begin() + 1, program.argv.end(), is_program);
}

// nohup would take a terminal's output to nohup.out.
bool runs_nohup(const Program& program) {
  return std::ranges::any_of(program.argv, [](std::string_view word) {
    return word.substr(word.rfind('/') + 1) == "nohup";
  });
}

Needs needs_of_static(const ElfFile& file) {
  // Every PMIx client reads a variable whose name starts like this.
  if (file.may_hold_constant("PMIX_SERVER_URI")) return {};
  // Besides libupmi, it is the MPICH family that has PMI built in, and that turns stdio's buffer
  // off.
  return {
      .pmi = true,
      .plain_output = file.may_hold_constant("PMI_FD") && !file.may_hold_constant("UPMI_METHODS")};
}

// `on_own_file` sees the program, and each of its libraries that is not part of an MPI or a PMI.
Needs needs_of_libraries(const Program& program, LinkedFile executable,
                         const std::function<void(const ElfFile&)>& on_own_file = {}) {
  Needs needs;
  LibrarySearch search{program};
  const auto note_pmix = [&](const std::string& name, const LinkedFile& user) {
    needs.pmix = true;
    if (needs.libpmix.empty()) needs.libpmix = find_libpmix(search, name, user);
  };
  std::set<std::string> seen;
  std::vector<LinkedFile> unread;
  unread.push_back(std::move(executable));
  while (!unread.empty()) {
    const LinkedFile user = std::move(unread.back());
    unread.pop_back();
    if (on_own_file && !is_named(user.path, {"libmpi"})) on_own_file(user.elf);
    note_drop_ins(search, user, needs);
    for (const std::string& name : user.elf.needed()) {
      if (is_runtime(name) || !seen.insert(name).second) continue;
      if (seen.size() > max_libraries) return {};
      if (speaks_pmi(name)) {
        needs.pmi = true;
      } else if (speaks_pmix(name)) {
        note_pmix(name, user);
      } else if (auto library = search.find(name, user); !library) {
        if (is_named_like_open_mpi(name)) needs.pmix = true;
        if (is_named_like_mpich(name)) needs.pmi = needs.mpich = true;
      } else if (is_open_mpi(name, library->elf)) {
        needs.mpi = needs.open_mpi = library->path;
        note_pmix(name, user);
      } else if (is_mpich(name, library->elf)) {
        needs.mpi = library->path;
        note_drop_ins(search, *library, needs);
        // An MPICH that was built on libpmix speaks nothing else.
        if (std::ranges::any_of(library->elf.needed(), speaks_pmix)) {
          note_pmix(name, user);
        } else {
          needs.pmi = needs.mpich = true;
        }
      } else {
        unread.push_back(std::move(*library));
      }
    }
  }
  return needs;
}

bool is_upmi_command(const std::string& path) try {
  return std::filesystem::equivalent(path, process::upmi_command_path());
} catch (const std::runtime_error&) {
  return false;
}

std::optional<LinkedFile> find_executable(const Program& program, std::string_view command) {
  auto found = find_command(program, command);
  auto elf = found ? ElfFile::open(found->path) : std::nullopt;
  if (!found || !elf) return std::nullopt;
  return LinkedFile{std::move(found->path), std::move(*elf)};
}

}  // namespace

// MVAPICH and the vendors' builds have names of their own, but all keep MPICH's ABI. A build for
// the standard ABI lacks that ABI's callbacks, but still exports what the Fortran bindings call.
bool is_mpich(std::string_view name, const ElfFile& library) {
  if (is_named_like_mpich(name)) return true;
  if (is_standard_abi(name)) return library.names_symbol("MPII_Comm_get_attr");
  return is_named(name, {"libmpi.so", "libmpi_"}) && library.names_symbol("MPIR_Dup_fn");
}

// The library may have any name and version. Only the C bindings have both of these symbols:
// libopen_mpi and liboshmem have just the first, and the bindings for Fortran just the second.
bool is_open_mpi(std::string_view name, const ElfFile& library) {
  return is_named_like_open_mpi(name) ||
         (links_any(library, {"libopen-pal", "libopen_mpi.so"}) &&
          library.names_symbol("ompi_mpi_init") && library.names_symbol("PMPI_Init_thread"));
}

bool is_standard_abi(std::string_view name) { return is_named(name, {"libmpi_abi.so"}); }

Needs needs_of(const Program& program) {
  auto found = find_executable(program, program.argv.at(0));
  if (!found) return {};
  if (is_launcher(program.argv.at(0), found->elf))
    return {.pmi = true, .launcher = true, .plain_output = true};
  if (found->elf.is_static()) return needs_of_static(found->elf);
  if (is_upmi_command(found->path)) return {.pmi = true, .plain_output = true};
  const bool is_tool = is_tool_that_asks_for_terminal(program, *found) || runs_nohup(program);
  Needs needs = needs_of_libraries(program, std::move(*found));
  needs.plain_output = is_tool && !needs.pmi && !needs.pmix;
  return needs;
}

Needs needs_behind_wrapper(const Program& program) {
  constexpr std::size_t most_words = 16;
  for (std::size_t i = 0; i < std::min(program.argv.size(), most_words); ++i) {
    if (i > 0 && !contains_any(program.argv[i], {"/"})) continue;
    auto found = find_executable(program, program.argv[i]);
    if (!found) continue;
    // The programs that an inner launcher starts are that launcher's concern.
    if (is_launcher(program.argv[i], found->elf) || is_upmi_command(found->path)) return {};
    Needs needs = needs_of_libraries(program, std::move(*found));
    if (needs.mpich || needs.pmix) return needs;
  }
  return {};
}

std::set<std::string> crays_libraries_for(const Program& wrapper) {
  // The shell stands for any program of this machine that has no run path of its own.
  auto shell = ElfFile::open("/bin/sh");
  if (!shell) return {};
  const LinkedFile user{"/bin/sh", std::move(*shell)};
  LibrarySearch search{wrapper};
  std::set<std::string> found;
  for (const std::string name : pmi_libraries) {
    const auto library = search.find(name, user);
    if (library && is_crays(search, *library)) found.insert(name);
  }
  return found;
}

bool may_spawn(const Program& program) {
  auto found = find_executable(program, program.argv.at(0));
  if (!found) return true;
  if (is_upmi_command(found->path)) return false;
  if (found->elf.is_static()) {
    return found->elf.may_hold_constant("totspawns") ||
           found->elf.may_hold_constant("PMIX_SERVER_URI");
  }
  bool spawns = false;
  bool runs_other_code = false;
  const Needs needs = needs_of_libraries(program, std::move(*found), [&](const ElfFile& file) {
    spawns |= names_any(file, {"omm_spawn", "OMM_SPAWN", "_Spawn"});
    runs_other_code |= names_any(file, {"dlopen", "execv", "execl", "posix_spawn"});
  });
  return spawns || (runs_other_code && !needs.pmi && !needs.pmix);
}

bool is_solitary(const Program& program) {
  auto found = find_executable(program, program.argv.at(0));
  if (!found || found->elf.is_static()) return false;
  bool may_have_peers = false;
  const Needs needs = needs_of_libraries(program, std::move(*found), [&](const ElfFile& file) {
    // Each of the first names is also a part of its relatives' names, such as execvp.
    may_have_peers = may_have_peers ||
                     names_any(file, {"dlopen", "dlmopen", "exec", "posix_spawn", "system", "popen",
                                      "syscall", "MPI_", "mpi_", "PMI", "upmi_"}) ||
                     links_any(file, {"libmpi", "libtorch"}) || file.may_hold_constant("PMI");
  });
  return !may_have_peers && !needs.pmi && !needs.pmix;
}

// The functions that the server calls have all been there since 4.2.
bool can_serve_pmix(const std::string& library) {
  const auto file = ElfFile::open(library);
  return file && file->names_symbol("PMIx_Info_load") && file->names_symbol("PMIx_Cpuset_destruct");
}

}  // namespace upmi::mpi
