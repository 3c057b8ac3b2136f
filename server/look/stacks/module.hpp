// One ELF file, as libdw reads it. All ranks that have mapped it share what was read.
#pragma once

#include <elfutils/libdwfl.h>

#include <cstdlib>
#include <memory>
#include <unordered_map>

#include "libupmi/base/system.hpp"
#include "server/job/whereabouts.hpp"

namespace upmi::look::stacks {

// Addresses are the file's own, as in its headers.
class Module {
 public:
  // Null if the file is not ELF.
  static std::shared_ptr<Module> open(const std::string& path, Descriptor file);

  const std::string& path() const { return path_; }
  std::uint64_t build() const { return build_; }

  std::optional<std::uint64_t> address_of(std::uint64_t file_offset) const;
  // Demangled. Empty if no symbol covers the address.
  const std::string& function_at(std::uint64_t address);
  // How to find the caller's registers. Null if the file does not say.
  Dwarf_Frame* rules_at(std::uint64_t address);
  // The compilation unit that has the address, which becomes that of the debugging information.
  std::optional<Dwarf_Die> unit_at(Dwarf_Addr& address);

 private:
  template <auto Release>
  struct Releaser {
    template <class Resource>
    void operator()(Resource* resource) const {
      Release(resource);
    }
  };

  std::string path_;
  std::uint64_t build_ = 0;
  std::unique_ptr<Dwfl, Releaser<dwfl_end>> session_;
  Dwfl_Module* module_ = nullptr;
  Dwarf_Addr bias_ = 0;
  std::vector<GElf_Phdr> segments_;
  std::unordered_map<std::uint64_t, std::string> functions_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Dwarf_Frame, Releaser<std::free>>> rules_;
};

// C++ and Fortran symbols as the source has them.
std::string demangle(const char* symbol);

}  // namespace upmi::look::stacks
