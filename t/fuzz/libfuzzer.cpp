// libFuzzer's entry. UPMI_FUZZ_TARGET chooses the target.
#include <cstdint>

#include "libupmi/base/system.hpp"
#include "t/fuzz/targets.hpp"

namespace {

const upmi::fuzz::Target& chosen() {
  for (const upmi::fuzz::Target& target : upmi::fuzz::targets) {
    if (target.name == upmi::environment_variable("UPMI_FUZZ_TARGET")) return target;
  }
  std::fputs("set UPMI_FUZZ_TARGET to the name of a folder in t/fuzz/corpus\n", stderr);
  std::_Exit(2);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const upmi::fuzz::Target& target = chosen();
  target.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
