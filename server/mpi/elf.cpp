#include "server/mpi/elf.hpp"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace upmi::mpi {
namespace {

using FileHeader = ElfW(Ehdr);
using SegmentHeader = ElfW(Phdr);
using DynamicEntry = ElfW(Dyn);

constexpr char native_class = sizeof(void*) == 8 ? ELFCLASS64 : ELFCLASS32;
constexpr char native_order =
    std::endian::native == std::endian::little ? ELFDATA2LSB : ELFDATA2MSB;

constexpr std::uint64_t max_segments = 64;
constexpr std::uint64_t max_dynamic_entries = 1024;
constexpr std::uint64_t max_name = 512;
constexpr std::uint64_t max_search_path = 64 << 10;
constexpr std::uint64_t max_searched = 64 << 20;  // Beyond this, offering PMIx is the cheaper way.

template <class Record>
std::vector<Record> as_records(const std::string& bytes) {
  std::vector<Record> records(bytes.size() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), bytes.data(), records.size() * sizeof(Record));
  return records;
}

}  // namespace

std::optional<ElfFile> ElfFile::open(const std::string& path) {
  // Merely opening a FIFO or a device can have effects.
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  ElfFile elf;
  elf.file_.reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!elf.file_ || !elf.read_headers()) return std::nullopt;
  return elf;
}

bool ElfFile::read_headers() {
  const auto headers = as_records<FileHeader>(read({0, sizeof(FileHeader)}));
  if (headers.empty()) return false;
  const FileHeader& header = headers.front();
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != native_class || header.e_ident[EI_DATA] != native_order ||
      header.e_phentsize != sizeof(SegmentHeader) || header.e_phnum > max_segments) {
    return false;
  }
  machine_ = header.e_machine;

  const auto table =
      as_records<SegmentHeader>(read({header.e_phoff, header.e_phnum * sizeof(SegmentHeader)}));
  std::optional<Extent> dynamic;
  for (const SegmentHeader& entry : table) {
    const Extent extent{entry.p_offset, entry.p_filesz};
    if (entry.p_type == PT_LOAD) segments_.push_back({extent, entry.p_vaddr, entry.p_flags});
    if (entry.p_type == PT_INTERP) has_interpreter_ = true;
    if (entry.p_type == PT_DYNAMIC) dynamic = extent;
  }
  if (table.size() != header.e_phnum || segments_.empty()) return false;
  return !dynamic || read_dynamic(*dynamic);
}

bool ElfFile::read_dynamic(Extent dynamic) {
  dynamic.size = std::min(dynamic.size, max_dynamic_entries * sizeof(DynamicEntry));
  auto entries = as_records<DynamicEntry>(read(dynamic));
  const auto end = std::find_if(entries.begin(), entries.end(),
                                [](const DynamicEntry& entry) { return entry.d_tag == DT_NULL; });
  if (end == entries.end()) return false;
  entries.erase(end, entries.end());

  for (const DynamicEntry& entry : entries) {
    if (entry.d_tag == DT_SONAME) has_soname_ = true;
    if (entry.d_tag == DT_STRSZ) strings_.size = entry.d_un.d_val;
    if (entry.d_tag != DT_STRTAB) continue;
    for (const Segment& segment : segments_) {
      const std::uint64_t inside = entry.d_un.d_ptr - segment.address;
      if (inside < segment.extent.size) strings_.offset = segment.extent.offset + inside;
    }
  }
  for (const DynamicEntry& entry : entries) {
    if (entry.d_tag != DT_NEEDED && entry.d_tag != DT_RPATH && entry.d_tag != DT_RUNPATH) continue;
    auto text = string_at(entry.d_un.d_val);
    if (!text || (entry.d_tag == DT_NEEDED && text->size() > max_name)) return false;
    if (entry.d_tag == DT_NEEDED) {
      needed_.push_back(std::move(*text));
    } else {
      (entry.d_tag == DT_RPATH ? rpath_ : runpath_) = std::move(*text);
    }
  }
  return true;
}

std::optional<std::string> ElfFile::string_at(std::uint64_t index) const {
  if (strings_.offset == 0 || index >= strings_.size) return std::nullopt;
  for (const std::uint64_t limit : {max_name, max_search_path}) {
    const std::string bytes =
        read({strings_.offset + index, std::min(limit, strings_.size - index)});
    if (const auto end = bytes.find('\0'); end != std::string::npos) return bytes.substr(0, end);
  }
  return std::nullopt;
}

// Not a mapping, which would raise SIGBUS if the program were being rebuilt at this moment.
std::string ElfFile::read(Extent extent) const {
  std::string bytes(extent.size, '\0');
  const ssize_t got =
      pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(extent.offset));
  bytes.resize(std::max<ssize_t>(got, 0));
  return bytes;
}

// Nothing if the extent cannot be read to its end.
std::optional<bool> ElfFile::search(Extent extent, std::string_view text) const {
  constexpr std::uint64_t step = 32 << 10;
  if (extent.size > max_searched) return std::nullopt;
  for (std::uint64_t done = 0; done < extent.size; done += step) {
    const std::uint64_t wanted = std::min(step + text.size(), extent.size - done);
    const std::string bytes = read({extent.offset + done, wanted});
    if (memmem(bytes.data(), bytes.size(), text.data(), text.size()) != nullptr) return true;
    if (bytes.size() < wanted) return std::nullopt;
  }
  return false;
}

bool ElfFile::names_symbol(std::string_view text) const {
  return search(strings_, text).value_or(false);
}

bool ElfFile::may_hold_constant(std::string_view text) const {
  // A linker that keeps code apart puts read-only segments on both sides of it.
  const auto is_read_only = [](const Segment& segment) { return segment.flags == PF_R; };
  const bool code_is_apart = std::count_if(segments_.begin(), segments_.end(), is_read_only) > 1;
  std::uint64_t searched = 0;
  for (const Segment& segment : segments_) {
    if (code_is_apart && !is_read_only(segment)) continue;
    if (search(segment.extent, text).value_or(true)) return true;
    if ((searched += segment.extent.size) > max_searched) return true;
  }
  return false;
}

}  // namespace upmi::mpi
