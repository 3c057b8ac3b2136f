#include "server/mpi/needs.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <initializer_list>

#include "libupmi/base/text.hpp"
#include "server/mpi/search.hpp"
#include "server/process/installation.hpp"
#include "server/process/program_path.hpp"

namespace upmi::mpi {
namespace {

constexpr std::size_t max_libraries = 512;

bool is_named(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return starts_with_any(name.substr(name.rfind('/') + 1), prefixes);
}

bool is_runtime(std::string_view name) {
  return is_named(name, {"libc.so", "libm.so", "libdl.so", "librt.so", "libpthread.so",
                         "libstdc++.so", "libgcc_s.so", "ld-linux", "ld64.so"});
}

bool speaks_pmi(std::string_view name) {
  return is_named(name, {"libupmi.so", "libpmi.so", "libpmi2.so"});
}

bool speaks_pmix(std::string_view name) {
  return is_named(name, {"libpmix.so", "libopen-pal", "libopen-rte", "libmpi.so.40"});
}

bool is_named_like_mpich(std::string_view name) {
  return is_named(name, {"libmpich.so", "libmpi.so.12"});
}

// MVAPICH and the vendors' builds have names of their own, but all keep MPICH's ABI.
bool is_mpich(std::string_view name, const ElfFile& library) {
  return is_named_like_mpich(name) ||
         (is_named(name, {"libmpi.so", "libmpi_"}) && library.names_symbol("MPIR_Dup_fn"));
}

Needs needs_of_libraries(const Program& program, LinkedFile executable) {
  Needs needs;
  LibrarySearch search{program};
  std::vector<std::string> seen;
  std::vector<LinkedFile> unread;
  unread.push_back(std::move(executable));
  while (!unread.empty()) {
    const LinkedFile user = std::move(unread.back());
    unread.pop_back();
    for (const std::string& name : user.elf.needed()) {
      if (is_runtime(name) || std::find(seen.begin(), seen.end(), name) != seen.end()) continue;
      if (seen.size() == max_libraries) return {};
      seen.push_back(name);
      if (speaks_pmi(name)) {
        needs.pmi = true;
      } else if (speaks_pmix(name)) {
        needs.pmix = true;
      } else if (auto library = search.find(name, user); !library) {
        if (is_named_like_mpich(name)) needs.pmi = needs.mpich = true;
      } else if (is_mpich(name, library->elf)) {
        // An MPICH that was built on libpmix speaks nothing else.
        const auto& below = library->elf.needed();
        if (std::any_of(below.begin(), below.end(), speaks_pmix)) {
          needs.pmix = true;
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
  struct stat theirs {};
  struct stat ours {};
  return stat(path.c_str(), &theirs) == 0 &&
         stat(process::upmi_command_path().c_str(), &ours) == 0 && theirs.st_dev == ours.st_dev &&
         theirs.st_ino == ours.st_ino;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

Needs needs_of(const Program& program) {
  auto found =
      process::find_program(program.argv.at(0), program.directory, variable_for(program, "PATH"));
  auto elf = found ? ElfFile::open(found->path) : std::nullopt;
  if (!elf) return {};
  // Every PMIx client reads a variable whose name starts like this.
  if (elf->is_static()) return {.pmi = !elf->may_hold_constant("PMIX_SERVER_URI")};
  if (is_upmi_command(found->path)) return {.pmi = true};
  return needs_of_libraries(program, {std::move(found->path), std::move(*elf)});
}

}  // namespace upmi::mpi
