#include "server/look/stacks/core_file.hpp"

#include <fcntl.h>
#include <sys/procfs.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <memory>
#include <utility>

#include "libupmi/base/text.hpp"
#include "server/look/registers.hpp"

namespace upmi::look::stacks {
namespace {

// Enough for thousands of threads. The notes that matter here come first.
constexpr std::uint64_t most_note_bytes = std::uint64_t{16} << 20;
constexpr std::size_t most_segments = std::size_t{1} << 20;

// Takes a value off the front of `bytes`.
template <class Value>
std::optional<Value> take_value(std::string_view& bytes) {
  Value value{};
  if (bytes.size() < sizeof value) return std::nullopt;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

std::string in_hex(std::uint64_t number) {
  char digits[16];
  return {digits, std::to_chars(digits, std::end(digits), number, 16).ptr};
}

}  // namespace

CoreFile::CoreFile(const std::string& path)
    : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)),
      size_(lseek(file_.get(), 0, SEEK_END)) {
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_begin(file_.get(), ELF_C_READ, nullptr),
                                                     elf_end);
  GElf_Ehdr header{};
  std::size_t count = 0;
  if (gelf_getehdr(elf.get(), &header) == nullptr || header.e_type != ET_CORE ||
      gelf_getclass(elf.get()) != ELFCLASS64 || elf_getphdrnum(elf.get(), &count) != 0 ||
      count > most_segments) {
    return;
  }
  bool has_read_notes = false;
  for (std::size_t i = 0; i < count; ++i) {
    GElf_Phdr segment{};
    if (gelf_getphdr(elf.get(), static_cast<int>(i), &segment) == nullptr) break;
    if (segment.p_type == PT_LOAD) segments_.push_back(segment);
    if (segment.p_type == PT_NOTE && !std::exchange(has_read_notes, true))
      read_notes(elf.get(), segment);
  }
  std::ranges::sort(segments_, {}, &GElf_Phdr::p_vaddr);
  std::ranges::sort(mapped_, {}, &MappedFile::start);
}

void CoreFile::read_notes(Elf* elf, const GElf_Phdr& segment) {
  // A limit on the size of core files may have cut the notes short.
  if (segment.p_offset >= size_) return;
  Elf_Data* notes = elf_getdata_rawchunk(
      elf, static_cast<std::int64_t>(segment.p_offset),
      std::min({segment.p_filesz, size_ - segment.p_offset, most_note_bytes}), ELF_T_NHDR);
  if (notes == nullptr) return;
  const std::string_view bytes(static_cast<const char*>(notes->d_buf), notes->d_size);
  GElf_Nhdr header{};
  std::size_t name_at = 0;
  std::size_t note_at = 0;
  for (std::size_t next = 0; (next = gelf_getnote(notes, next, &header, &name_at, &note_at)) > 0;) {
    if (!bytes.substr(name_at, header.n_namesz).starts_with("CORE")) continue;
    std::string_view note = bytes.substr(note_at, header.n_descsz);
    if (header.n_type == NT_FILE) read_mapped_files(note);
    if (header.n_type == NT_AUXV) read_auxiliary_vector(note);
    if (header.n_type == NT_PRPSINFO)
      pid_ = take_value<elf_prpsinfo>(note).value_or(elf_prpsinfo{}).pr_pid;
    // The thread that got the signal comes first.
    if (header.n_type != NT_PRSTATUS || thread_) continue;
    if (const auto status = take_value<elf_prstatus>(note))
      thread_ = capture_of_registers(&status->pr_reg, sizeof status->pr_reg);
  }
}

// The note has a count, the size of a page, a range for each mapping, and then a path for each.
void CoreFile::read_mapped_files(std::string_view note) {
  struct Range {
    std::uint64_t start;
    std::uint64_t end;
    std::uint64_t first_page;
  };
  const std::uint64_t count = take_value<std::uint64_t>(note).value_or(0);
  const std::uint64_t page_size = take_value<std::uint64_t>(note).value_or(0);
  if (count > note.size() / sizeof(Range)) return;
  std::string_view paths = note.substr(count * sizeof(Range));
  for (std::uint64_t i = 0; i < count; ++i) {
    const Range range = take_value<Range>(note).value_or(Range{});
    mapped_.push_back({range.start, range.end, range.first_page * page_size,
                       std::string(take_until(paths, '\0'))});
  }
}

void CoreFile::read_auxiliary_vector(std::string_view note) {
  while (const auto entry = take_value<Elf64_auxv_t>(note)) {
    if (entry->a_type == AT_ENTRY) entry_point_ = entry->a_un.a_val;
    if (entry->a_type == AT_SYSINFO_EHDR) vdso_ = entry->a_un.a_val;
  }
}

bool CoreFile::is_cut_short() const {
  return std::ranges::any_of(segments_, [&](const GElf_Phdr& segment) {
    return segment.p_filesz > 0 && segment.p_offset + segment.p_filesz > size_;
  });
}

std::string CoreFile::maps() const {
  std::string lines;
  for (const GElf_Phdr& segment : segments_) {
    if ((segment.p_flags & PF_X) == 0) continue;
    const auto file = std::ranges::lower_bound(mapped_, segment.p_vaddr, {}, &MappedFile::start);
    const bool has_file = file != mapped_.end() && file->start == segment.p_vaddr;
    if (has_file ? contains_any(file->path, {"\n"}) : segment.p_vaddr != vdso_) continue;
    append(lines, in_hex(segment.p_vaddr), '-', in_hex(segment.p_vaddr + segment.p_memsz), " r-xp ",
           in_hex(has_file ? file->offset : 0), " 00:00 0 ", has_file ? file->path : "[vdso]",
           '\n');
  }
  return lines;
}

std::string CoreFile::program() const {
  const auto file = std::ranges::find_if(mapped_, [&](const MappedFile& each) {
    return each.start <= entry_point_ && entry_point_ < each.end;
  });
  return file == mapped_.end() ? "" : file->path;
}

std::optional<std::uint64_t> CoreFile::read_word(std::uint64_t address) const {
  const auto next = std::ranges::upper_bound(segments_, address, {}, &GElf_Phdr::p_vaddr);
  if (next == segments_.begin()) return std::nullopt;
  const GElf_Phdr& segment = *(next - 1);
  const std::uint64_t offset = address - segment.p_vaddr;
  std::uint64_t word = 0;
  if (offset >= segment.p_filesz ||
      pread(file_.get(), &word, sizeof word, static_cast<off_t>(segment.p_offset + offset)) !=
          sizeof word) {
    return std::nullopt;
  }
  return word;
}

}  // namespace upmi::look::stacks
