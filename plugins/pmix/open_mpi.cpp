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

  // Whether the loader has protected the page after relocating it. It skips a partial last page.
  bool is_read_only(Address page, Address page_size) const {
    for (const ElfW(Phdr) & segment : segments) {
      const Address start = base + segment.p_vaddr;
      if (segment.p_type == PT_GNU_RELRO && page + page_size > start &&
          page + page_size <= start + segment.p_memsz) {
        return true;
      }
    }
    return false;
  }

  // `slot` is where the library keeps the address of PMIx_Initialized.
  void redirect(Address slot) const {
    const auto page_size = static_cast<Address>(getpagesize());
    const Address page = slot - slot % page_size;
    const bool is_protected = is_read_only(page, page_size);
    if (is_protected && mprotect(at<void>(page), page_size, PROT_READ | PROT_WRITE) < 0) return;
    *at<int (*)()>(slot) = say_no;
    if (is_protected) mprotect(at<void>(page), page_size, PROT_READ);
  }

  // Finds such slots in one table of relocations.
  void redirect_in(ElfW(Sxword) table_tag, ElfW(Sxword) size_tag) const {
    const auto* const symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const auto* const names = table<char>(DT_STRTAB);
    for (const auto& relocation :
         std::span(table<ElfW(Rela)>(table_tag), dynamic_entry(size_tag) / sizeof(ElfW(Rela)))) {
      const auto symbol = relocation.r_info >> (sizeof(Address) == 8 ? 32 : 8);
      if (std::string_view(names + symbols[symbol].st_name) != question) continue;
      redirect(base + relocation.r_offset);
    }
  }
};

}  // namespace

void redirect_loaded_open_mpi() {
  std::vector<Library> libraries;
  const auto add = [](dl_phdr_info* each, std::size_t /*size*/, void* list) -> int {
    return guarded(nullptr, [&] {
      static_cast<std::vector<Library>*>(list)->push_back(
          {each->dlpi_name, each->dlpi_addr, {each->dlpi_phdr, each->dlpi_phnum}});
    });
  };
  if (dl_iterate_phdr(add, &libraries) != 0) throw std::bad_alloc();
  for (const Library& library : libraries) {
    if (library.path.find("mpi") == std::string::npos || !is_open_mpi(library.path.c_str())) {
      continue;
    }
    library.redirect_in(DT_RELA, DT_RELASZ);
    if (library.dynamic_entry(DT_PLTREL) == DT_RELA) library.redirect_in(DT_JMPREL, DT_PLTRELSZ);
  }
}

// The label gives it libpmix's name, without a clash with libpmix's own declaration.
__attribute__((visibility("default"))) int answer_if_initialized() asm("PMIx_Initialized");

int answer_if_initialized() {
  Dl_info caller{};
  if (dladdr(__builtin_return_address(0), &caller) != 0 && is_open_mpi(caller.dli_fname)) return 0;
  const auto ask_libpmix = reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, question));
  return ask_libpmix != nullptr ? ask_libpmix() : 0;
}

}  // namespace upmi::plugins::pmix
