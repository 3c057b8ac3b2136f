#include "libupmi/base/errors.hpp"

#include <new>
#include <system_error>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

std::string_view advice_for(int error) {
  if (error == EAGAIN) return "; raise the limit on processes (ulimit -u) or start fewer ranks";
  if (error == EMFILE || error == ENFILE) {
    return "; raise the limit on file descriptors (ulimit -n) or start fewer ranks";
  }
  return "";
}

}  // namespace

std::string explain(const std::exception& error) {
  // Short enough to need no allocation.
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return "out of memory";
  if (const auto* system = dynamic_cast<const std::system_error*>(&error)) {
    // Of all that upmi asks of the standard library, only starting a thread fails with this code.
    if (system->code() == std::errc::resource_unavailable_try_again) {
      return concat("cannot start a thread: ", error_text(EAGAIN),
                    "; raise the limit on processes (ulimit -u) or on memory (ulimit -v)");
    }
  } else if (const auto* call = dynamic_cast<const SystemError*>(&error)) {
    return concat(error.what(), advice_for(call->number));
  } else if (dynamic_cast<const std::runtime_error*>(&error) != nullptr) {
    return error.what();
  }
  return concat("a bug in upmi " UPMI_RELEASE " stopped it; please report this, with the detail ",
                quote(error.what()));
}

}  // namespace upmi
