#include "libupmi/base/failure.hpp"

#include <new>
#include <system_error>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/system.hpp"

namespace upmi {
namespace {

upmi_status set_explained(upmi_error* error, upmi_status status,
                          const std::exception& failure) noexcept try {
  return set_error(error, status, explain(failure));
} catch (const std::bad_alloc&) {
  return set_error(error, UPMI_ESYSTEM, "out of memory");
}

}  // namespace

upmi_status report_exception(upmi_error* error) noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return set_error(error, failure.status, failure.what());
  } catch (const std::bad_alloc&) {
    return set_error(error, UPMI_ESYSTEM, "out of memory");
  } catch (const SystemError& failure) {
    return set_error(error, UPMI_ESYSTEM, failure.what());
  } catch (const std::system_error& failure) {
    return set_explained(error, UPMI_ESYSTEM, failure);
  } catch (const std::exception& failure) {
    return set_explained(error, UPMI_EBUG, failure);
  } catch (...) {
    return set_error(error, UPMI_EBUG, "an unknown exception");
  }
}

}  // namespace upmi
