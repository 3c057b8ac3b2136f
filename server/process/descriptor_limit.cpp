#include "server/process/descriptor_limit.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/job/errors.hpp"

namespace upmi::process {

rlimit raise_descriptor_limit() {
  static const rlimit original = [] {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const rlimit raised{limit.rlim_max, limit.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
    return limit;
  }();
  return original;
}

void reserve_descriptors(std::int64_t count, std::string_view for_what) {
  const rlim_t hard = raise_descriptor_limit().rlim_max;
  const int in_use = Descriptor(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)).get();
  const std::int64_t needed = (in_use < 0 ? static_cast<std::int64_t>(hard) : in_use) + count;
  if (static_cast<rlim_t>(needed) > hard) {
    throw StartError(
        1, concat(for_what, " need ", needed, " file descriptors, but the hard limit is ", hard,
                  "; raise it (ulimit -Hn) or put fewer ranks on each host"));
  }
  // Grow the table now: once there are threads, each growth waits for an RCU grace period.
  const Descriptor highest(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, static_cast<int>(needed - 1)));
}

}  // namespace upmi::process
