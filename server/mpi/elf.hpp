// What a program or library says about its linking. Any bytes may be offered as one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "libupmi/base/system.hpp"

namespace upmi::mpi {

class ElfFile {
 public:
  // Nothing, unless `path` is a well-formed ELF file of this machine's word size and byte order.
  static std::optional<ElfFile> open(const std::string& path);

  bool is_static() const { return !has_interpreter_ && !has_soname_ && needed_.empty(); }
  int machine() const { return machine_; }
  const std::vector<std::string>& needed() const { return needed_; }
  const std::string& rpath() const { return rpath_; }
  const std::string& runpath() const { return runpath_; }

  // Whether `text` is among the names of the dynamic symbols.
  bool names_symbol(std::string_view text) const;
  // False only if all constant data was read, and `text` is not in it.
  bool may_hold_constant(std::string_view text) const;

 private:
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };
  struct Segment {
    Extent extent;
    std::uint64_t address = 0;
    std::uint32_t flags = 0;
  };

  bool read_headers();
  bool read_dynamic(Extent dynamic);
  std::optional<std::string> string_at(std::uint64_t index) const;
  std::string read(Extent extent) const;
  std::optional<bool> search(Extent extent, std::string_view text) const;

  Descriptor file_;
  int machine_ = 0;
  bool has_interpreter_ = false;
  bool has_soname_ = false;
  std::vector<Segment> segments_;
  Extent strings_;
  std::vector<std::string> needed_;
  std::string rpath_;
  std::string runpath_;
};

}  // namespace upmi::mpi
