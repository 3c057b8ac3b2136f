// Finds a program's libraries as the dynamic linker will.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "libupmi/base/system.hpp"
#include "server/job/spec.hpp"
#include "server/mpi/elf.hpp"
#include "server/process/program_path.hpp"

namespace upmi::mpi {

// The value that the ranks of `program` get from its options or from this process, even if empty.
std::optional<std::string_view> variable_for(const Program& program, const char* name);

// Finds `command` as the ranks of `program` would, with their directory and PATH.
std::optional<process::FoundProgram> find_command(const Program& program, std::string_view command);

struct LinkedFile {
  std::string path;
  ElfFile elf;
  std::string inherited_rpath;  // Of the files that led to this one, with $ORIGIN replaced.
};

// Asking ld.so instead would take another process for each program, and its list does not say
// which file needs which library. A search has no state that threads share.
class LibrarySearch {
 public:
  explicit LibrarySearch(const Program& program) : program_(program) {}

  // The library that `user` names as one that it needs.
  std::optional<LinkedFile> find(const std::string& name, const LinkedFile& user);

 private:
  std::optional<LinkedFile> try_path(std::string_view path, const LinkedFile& user);
  std::optional<LinkedFile> try_folders(std::string_view folders, const std::string& name,
                                        const LinkedFile& user);
  std::optional<LinkedFile> try_cache(const std::string& name, const LinkedFile& user);

  const Program& program_;
  std::optional<Mapping> cache_;
  int tries_left_ = 20000;  // Bounds the work that a damaged file can cause.
};

}  // namespace upmi::mpi
