// Finds a program's libraries as the dynamic linker will.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "libupmi/base/system.hpp"
#include "server/job/spec.hpp"
#include "server/mpi/elf.hpp"

namespace upmi::mpi {

// What the ranks of `program` get from its options or from this process, even if that is empty.
std::optional<std::string_view> variable_for(const Program& program, const char* name);

struct LinkedFile {
  std::string path;
  ElfFile elf;
  std::string inherited_rpath;  // Of the files that led to this one, with $ORIGIN replaced.
};

class LibrarySearch {
 public:
  explicit LibrarySearch(const Program& program) : program_(program) {}

  std::optional<LinkedFile> find(const std::string& name, const LinkedFile& user);

 private:
  std::optional<LinkedFile> try_path(std::string_view path, const LinkedFile& user);
  std::optional<LinkedFile> try_folders(std::string_view folders, const std::string& name,
                                        const LinkedFile& user);
  std::optional<LinkedFile> try_cache(const std::string& name, const LinkedFile& user);

  const Program& program_;
  std::optional<Mapping> cache_;
  int tries_left_ = 20000;
};

}  // namespace upmi::mpi
