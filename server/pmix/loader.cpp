#include "server/pmix/loader.hpp"

#include <dlfcn.h>

#include <stdexcept>

#include "libupmi/base/text.hpp"
#include "server/process/installation.hpp"

namespace upmi::pmix {
namespace {

constexpr const char* absence =
    UPMI_HAVE_PMIX ? "this upmi has lost its file " UPMI_PMIX_MODULE "; install upmi again"
                   : "this upmi was built without libpmix; build it again with libpmix 4 or later";

std::optional<std::string> find_module() {
  if (!UPMI_HAVE_PMIX) return std::nullopt;
  return process::find_private_file(UPMI_PMIX_MODULE, "server/pmix");
}

}  // namespace

std::optional<std::string> why_no_module() {
  if (find_module()) return std::nullopt;
  return absence;
}

const ModuleTable& load_module() {
  const auto path = find_module();
  if (!path) throw std::runtime_error(concat("cannot offer PMIx: ", absence));
  // Some builds of libpmix have components that expect its symbols to be global.
  void* module = dlopen(path->c_str(), RTLD_LAZY | RTLD_GLOBAL);
  const void* symbol = module == nullptr ? nullptr : dlsym(module, "upmi_pmix_module");
  if (symbol == nullptr) {
    throw std::runtime_error(concat("cannot offer PMIx: ", printable(dlerror()),
                                    "; install libpmix on this host, or use --pmi=pmi"));
  }
  const auto& table = *static_cast<const ModuleTable*>(symbol);
  if (std::string_view{table.release} != UPMI_RELEASE) {
    throw std::runtime_error(concat("cannot offer PMIx: ", quote(*path), " belongs to upmi ",
                                    printable(table.release), "; install upmi again"));
  }
  return table;
}

}  // namespace upmi::pmix
