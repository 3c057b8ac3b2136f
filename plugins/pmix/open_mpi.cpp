#include "plugins/pmix/open_mpi.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "libupmi/base/failure.hpp"

namespace upmi::plugins::pmix {
namespace {

using Address = ElfW(Addr);
using Segments = std::span<const ElfW(Phdr)>;

constexpr const char* question = "PMIx_Initialized";

template <class Type>
Type* at(Address address) {
  return reinterpret_cast<Type*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Address page_size() { return static_cast<Address>(getpagesize()); }
Address page_of(Address address) { return address - address % page_size(); }

// Whether this very library defines Open MPI's start-up, and does not just link one that does.
bool is_open_mpi(const char* path) {
  const std::unique_ptr<void, int (*)(void*)> library(dlopen(path, RTLD_LAZY | RTLD_NOLOAD),
                                                      dlclose);
  void* const start_up = library ? dlsym(library.get(), "ompi_rte_init") : nullptr;
  Dl_info home{};
  return start_up != nullptr && dladdr(start_up, &home) != 0 &&
         std::string_view(home.dli_fname) == path;
}

int say_no() { return 0; }

// libpmix's own function. It is looked up once, before its symbol can have been redirected.
auto libpmix_function() {
  static void* const function = dlsym(RTLD_NEXT, question);
  return reinterpret_cast<int (*)()>(function);
}

// A loaded ELF object, read through its program headers.
struct Library {
  std::string path;
  Address base = 0;
  Segments segments;

  Address dynamic_entry(ElfW(Sxword) tag) const {
    for (const ElfW(Phdr) & segment : segments) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (auto* entry = at<const ElfW(Dyn)>(base + segment.p_vaddr); entry->d_tag != DT_NULL;
           ++entry) {
        if (entry->d_tag == tag) return entry->d_un.d_ptr;
      }
    }
    return 0;
  }

  template <class Entry>
  const Entry* table(ElfW(Sxword) tag) const {
    const Address start = dynamic_entry(tag);
    // The loader has relocated the entry, unless the section is read-only.
    return at<const Entry>(start < base ? base + start : start);
  }

  // The protection that the loader has left the page of `address` with, or none if the address is
  // not in this library. After relocating, the loader protects RELRO but for a partial last page.
  int protection_at(Address address) const {
    const Address page_end = page_of(address) + page_size();
    int protection = PROT_NONE;
    for (const ElfW(Phdr) & segment : segments) {
      const Address start = base + segment.p_vaddr;
      const Address end = start + segment.p_memsz;
      if (segment.p_type == PT_GNU_RELRO && start < page_end && page_end <= end) return PROT_READ;
      if (segment.p_type != PT_LOAD || address < start || address >= end) continue;
      protection = PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                   ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
    }
    return protection;
  }

  // Does nothing if `address` is not in this library, or if the kernel refuses.
  template <class Value>
  void overwrite(Address address, Value value) const {
    void* const page = at<void>(page_of(address));
    const int protection = protection_at(address);
    if (protection == PROT_NONE || mprotect(page, page_size(), protection | PROT_WRITE) < 0) return;
    *at<Value>(address) = value;
    mprotect(page, page_size(), protection);
  }

  // In one table of relocations, finds where the library keeps the address of PMIx_Initialized.
  void redirect_in(ElfW(Sxword) table_tag, ElfW(Sxword) size_tag) const {
    const auto* const symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const auto* const names = table<char>(DT_STRTAB);
    for (const auto& relocation :
         std::span(table<ElfW(Rela)>(table_tag), dynamic_entry(size_tag) / sizeof(ElfW(Rela)))) {
      const auto symbol = relocation.r_info >> (sizeof(Address) == 8 ? 32 : 8);
      if (std::string_view(names + symbols[symbol].st_name) != question) continue;
      overwrite(base + relocation.r_offset, &say_no);
    }
  }
};

// The entry for PMIx_Initialized in libpmix's symbol table, if a lookup finds it before ours.
const ElfW(Sym) * symbol_that_shadows_ours() {
  void* const theirs = reinterpret_cast<void*>(libpmix_function());
  if (theirs == nullptr || dlsym(RTLD_DEFAULT, question) != theirs) return nullptr;
  Dl_info home{};
  void* symbol = nullptr;
  if (dladdr1(theirs, &home, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr) return nullptr;
  if (std::string_view(home.dli_sname) != question) return nullptr;
  return static_cast<const ElfW(Sym)*>(symbol);
}

}  // namespace

// Stands in for PMIx_Initialized. C linkage gives the alias below a name to refer to.
extern "C" __attribute__((visibility("hidden"))) int upmi_answer_if_initialized() {
  Dl_info caller{};
  if (dladdr(__builtin_return_address(0), &caller) != 0 && is_open_mpi(caller.dli_fname)) return 0;
  return libpmix_function() != nullptr ? libpmix_function()() : 0;
}

void redirect_open_mpi() {
  std::vector<Library> libraries;
  const auto add = [](dl_phdr_info* each, std::size_t /*size*/, void* list) -> int {
    return guarded(nullptr, [&] {
      static_cast<std::vector<Library>*>(list)->push_back(
          {each->dlpi_name, each->dlpi_addr, {each->dlpi_phdr, each->dlpi_phnum}});
    });
  };
  if (dl_iterate_phdr(add, &libraries) != 0) throw std::bad_alloc();
  const ElfW(Sym)* const shadow = symbol_that_shadows_ours();
  for (const Library& library : libraries) {
    if (shadow != nullptr) {
      library.overwrite(reinterpret_cast<Address>(&shadow->st_value),
                        reinterpret_cast<Address>(&upmi_answer_if_initialized) - library.base);
    }
    if (library.path.find("mpi") == std::string::npos || !is_open_mpi(library.path.c_str())) {
      continue;
    }
    library.redirect_in(DT_RELA, DT_RELASZ);
    if (library.dynamic_entry(DT_PLTREL) == DT_RELA) library.redirect_in(DT_JMPREL, DT_PLTRELSZ);
  }
}

// The label gives it libpmix's name, without a clash with libpmix's own declaration.
__attribute__((visibility("default"), alias("upmi_answer_if_initialized"))) int
exported_answer() asm("PMIx_Initialized");

}  // namespace upmi::plugins::pmix
