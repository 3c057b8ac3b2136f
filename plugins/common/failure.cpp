#include "plugins/common/failure.hpp"

#include <new>
#include <system_error>

#include "libupmi/base/system.hpp"

namespace upmi::plugins {

upmi_status report_exception(upmi_error* error) noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return report(error, failure.status, failure.what());
  } catch (const std::bad_alloc&) {
    return report(error, UPMI_ESYSTEM, "out of memory");
  } catch (const SystemError& failure) {
    return report(error, UPMI_ESYSTEM, failure.what());
  } catch (const std::system_error& failure) {
    return report(error, UPMI_ESYSTEM, failure.what());
  } catch (const std::exception& failure) {
    return report(error, UPMI_EBUG, failure.what());
  } catch (...) {
    return report(error, UPMI_EBUG, "an unknown exception");
  }
}

}  // namespace upmi::plugins
