#include "server/look/stacks/module.hpp"

#include <cxxabi.h>
#include <unistd.h>

#include "libupmi/base/text.hpp"

namespace upmi::look::stacks {
namespace {

// A file without a build ID is known by its size.
std::uint64_t fingerprint(Dwfl_Module* module, off_t size) {
  const unsigned char* bits = nullptr;
  GElf_Addr ignored = 0;
  const int length = dwfl_module_build_id(module, &bits, &ignored);
  std::uint64_t print = length > 0 ? 0 : size;
  for (int i = 0; i < length; ++i) print = print * 131 + bits[i];
  return print | 1;
}

}  // namespace

std::string demangle(const char* symbol) {
  std::string_view name = symbol;
  // A version follows "@", and the compiler's copies of a function end in such as ".isra.0".
  name = name.substr(0, name.find_first_of("@."));
  if (const std::size_t mark = name.find("_MOD_"); name.starts_with("__") && mark != name.npos) {
    return concat(name.substr(2, mark - 2), "::", name.substr(mark + 5));
  }
  std::string bare(name);
  if (!bare.starts_with("_Z")) return bare;
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(bare.c_str(), nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : bare;
}

std::shared_ptr<Module> Module::open(const std::string& path, Descriptor file) {
  static const Dwfl_Callbacks callbacks{.find_debuginfo = dwfl_standard_find_debuginfo};
  auto opened = std::make_shared<Module>();
  opened->path_ = path;
  opened->session_.reset(dwfl_begin(&callbacks));
  if (!file || !opened->session_) return nullptr;
  const off_t size = lseek(file.get(), 0, SEEK_END);
  Dwfl* session = opened->session_.get();
  opened->module_ = dwfl_report_elf(session, path.c_str(), path.c_str(), file.get(), 0, true);
  if (opened->module_ == nullptr) return nullptr;
  file.release();  // libdw closes it.
  dwfl_report_end(session, nullptr, nullptr);

  Elf* elf = dwfl_module_getelf(opened->module_, &opened->bias_);
  std::size_t count = 0;
  if (elf == nullptr || elf_getphdrnum(elf, &count) != 0) return nullptr;
  for (std::size_t i = 0; i < count; ++i) {
    GElf_Phdr segment{};
    if (gelf_getphdr(elf, static_cast<int>(i), &segment) != nullptr && segment.p_type == PT_LOAD) {
      opened->segments_.push_back(segment);
    }
  }
  opened->build_ = fingerprint(opened->module_, size);
  return opened;
}

std::optional<std::uint64_t> Module::address_of(std::uint64_t file_offset) const {
  for (const GElf_Phdr& segment : segments_) {
    if (file_offset - segment.p_offset < segment.p_filesz) {
      return file_offset - segment.p_offset + segment.p_vaddr;
    }
  }
  return std::nullopt;
}

const std::string& Module::function_at(std::uint64_t address) {
  const auto [known, is_new] = functions_.try_emplace(address);
  if (!is_new) return known->second;
  GElf_Off offset = 0;
  GElf_Sym symbol{};
  const char* name =
      dwfl_module_addrinfo(module_, address + bias_, &offset, &symbol, nullptr, nullptr, nullptr);
  // In a stripped file, the nearest symbol may belong to another function.
  if (name != nullptr && offset < symbol.st_size) known->second = demangle(name);
  return known->second;
}

Dwarf_Frame* Module::rules_at(std::uint64_t address) {
  const auto [known, is_new] = rules_.try_emplace(address);
  if (!is_new) return known->second.get();
  for (const auto find_table : {dwfl_module_eh_cfi, dwfl_module_dwarf_cfi}) {
    Dwarf_Addr bias = 0;
    Dwarf_CFI* table = find_table(module_, &bias);
    Dwarf_Frame* rules = nullptr;
    if (table == nullptr || dwarf_cfi_addrframe(table, address + bias_ - bias, &rules) != 0)
      continue;
    known->second.reset(rules);
    break;
  }
  return known->second.get();
}

std::optional<Dwarf_Die> Module::unit_at(Dwarf_Addr& address) {
  Dwarf_Addr bias = 0;
  Dwarf* dwarf = dwfl_module_getdwarf(module_, &bias);
  if (dwarf == nullptr) return std::nullopt;
  address += bias_ - bias;
  Dwarf_Die unit{};
  if (dwarf_addrdie(dwarf, address, &unit) != nullptr) return unit;
  // Clang writes no index of addresses.
  for (Dwarf_CU* each = nullptr;
       dwarf_get_units(dwarf, each, &each, nullptr, nullptr, &unit, nullptr) == 0;) {
    if (dwarf_haspc(&unit, address) > 0) return unit;
  }
  return std::nullopt;
}

}  // namespace upmi::look::stacks
