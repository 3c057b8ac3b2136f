// A core file, as the kernel writes it.
#pragma once

#include <gelf.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "libupmi/base/system.hpp"
#include "server/look/messages.hpp"

namespace upmi::look::stacks {

// Owns the open file, so another crash may replace it meanwhile. Only its headers and notes are
// read in advance, so its size costs nothing. Nothing in the file is trusted.
class CoreFile {
 public:
  // What cannot be read of the file counts as absent.
  explicit CoreFile(const std::string& path);

  int pid() const { return pid_; }  // 0 if it is absent.
  // By a limit on its size, or by a full disk.
  bool is_cut_short() const;
  // The thread that got the signal, without its stack.
  const std::optional<Capture>& crashed_thread() const { return thread_; }
  // The mappings of code, in the format of /proc/PID/maps.
  std::string maps() const;
  std::string program() const;

  std::optional<std::uint64_t> read_word(std::uint64_t address) const;

 private:
  struct MappedFile {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t offset = 0;
    std::string path;
  };

  void read_notes(Elf* elf, const GElf_Phdr& segment);
  void read_mapped_files(std::string_view note);
  void read_auxiliary_vector(std::string_view note);

  Descriptor file_;
  std::uint64_t size_;
  int pid_ = 0;
  std::optional<Capture> thread_;
  std::vector<GElf_Phdr> segments_;  // These two are in the order of their addresses.
  std::vector<MappedFile> mapped_;
  std::uint64_t entry_point_ = 0;
  std::uint64_t vdso_ = 0;
};

}  // namespace upmi::look::stacks
