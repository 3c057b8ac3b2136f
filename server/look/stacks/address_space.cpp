#include "server/look/stacks/address_space.hpp"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::look::stacks {
namespace {

constexpr std::string_view deleted_mark = " (deleted)";

std::uint64_t hexadecimal(std::string_view digits) {
  std::uint64_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
  return number;
}

// Opening anything else could block, or do something.
Descriptor open_regular(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

// The kernel gives every process the same one.
Descriptor copy_of_own_vdso(std::size_t size) {
  Descriptor file(memfd_create("vdso", MFD_CLOEXEC));
  write_all(file.get(), {reinterpret_cast<const char*>(getauxval(AT_SYSINFO_EHDR)), size});
  return file;
}

}  // namespace

Module* Modules::find(const StackFrame& frame) {
  const auto is_it = [&](const Module* module) {
    return module != nullptr && module->build() == frame.build && module->path() == frame.module;
  };
  for (const auto& each : by_identity_) {
    if (is_it(each.second.get())) return each.second.get();
  }
  Module* same_path = find(frame.module, frame.module, [&] { return open_regular(frame.module); });
  return is_it(same_path) ? same_path : nullptr;
}

AddressSpace::AddressSpace(int pid, Modules& modules)
    : folder_(concat("/proc/", pid)), modules_(modules), maps_(read_proc(concat(pid, "/maps"))) {
  std::error_code ignored;
  program_ = std::filesystem::read_symlink(folder_ + "/exe", ignored);
  list_mappings();
}

AddressSpace::AddressSpace(std::string maps, std::string program, Modules& modules)
    : modules_(modules), program_(std::move(program)), maps_(std::move(maps)) {
  list_mappings();
}

void AddressSpace::list_mappings() {
  for (const std::string_view line : split(maps_, '\n')) {
    std::string_view rest = line;
    const std::string_view start = take_until(rest, '-');
    const std::string_view end = take_until(rest, ' ');
    const bool is_code = rest.size() > 2 && rest[2] == 'x';
    if (is_code) mappings_.push_back({hexadecimal(start), hexadecimal(end), line});
  }
}

// A line holds the range, the permissions, the offset, the device, the inode and the path.
void AddressSpace::open(Mapping& mapping) {
  std::string_view rest = mapping.line;
  take_until(rest, ' ');
  take_until(rest, ' ');
  mapping.offset = hexadecimal(take_until(rest, ' '));
  const std::string identity(rest);
  take_until(rest, ' ');
  take_until(rest, ' ');
  std::string_view path = trim(rest);
  // The kernel escapes a line break in the one, and not in the other.
  std::string program = program_;
  for (std::size_t at = 0; (at = program.find('\n', at)) != program.npos;)
    program.replace(at, 1, "\\012");
  mapping.in_program = path == program;
  // A program is often rebuilt while its job hangs. Its path then leads to another file.
  const bool is_deleted = path.ends_with(deleted_mark);
  if (is_deleted) path.remove_suffix(deleted_mark.size());
  mapping.module = modules_.find(identity, std::string(path), [&] {
    if (path == "[vdso]") return copy_of_own_vdso(mapping.end - mapping.start);
    if (folder_.empty()) return is_deleted ? Descriptor() : open_regular(std::string(path));
    if (mapping.in_program) return open_regular(folder_ + "/exe");
    if (is_deleted || !path.starts_with('/')) return Descriptor();
    Descriptor file = open_regular(concat(folder_, "/root", path));
    // Below a chroot, the kernel gives paths as we see them.
    return file ? std::move(file) : open_regular(std::string(path));
  });
}

AddressSpace::Spot AddressSpace::find(std::uint64_t address) {
  const auto mapping = std::ranges::upper_bound(mappings_, address, {}, &Mapping::end);
  if (mapping == mappings_.end() || address < mapping->start) return {};
  if (!mapping->module) open(*mapping);
  Module* module = mapping->module.value_or(nullptr);
  if (module == nullptr) return {};
  const auto own = module->address_of(address - mapping->start + mapping->offset);
  return own ? Spot{module, *own, mapping->in_program} : Spot{};
}

}  // namespace upmi::look::stacks
