#include "server/process/descriptor_limit.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::process {
namespace {

std::atomic<std::int64_t> reserved = 0;  // By the latest call of reserve_descriptors(), in all.

// A new descriptor is the lowest free one.
std::int64_t descriptors_in_use(rlim_t limit) {
  const int lowest_free = Descriptor(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)).get();
  return lowest_free < 0 ? static_cast<std::int64_t>(limit) : lowest_free;
}

}  // namespace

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

StartError too_few_descriptors(std::string_view for_what, std::int64_t needed, std::int64_t limit) {
  return {1, concat(for_what, " need ", needed, " file descriptors, but the hard limit is ", limit,
                    "; put fewer ranks on each host, or have root raise that limit (ulimit -Hn)")};
}

// Once there are threads, each growth waits for an RCU grace period.
void grow_descriptor_table(std::int64_t size) {
  const auto highest = std::min<rlim_t>(size, raise_descriptor_limit().rlim_max) - 1;
  const Descriptor probe(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, static_cast<int>(highest)));
}

void reserve_descriptors(std::int64_t count, std::string_view for_what) {
  const rlim_t hard = raise_descriptor_limit().rlim_max;
  const std::int64_t needed = descriptors_in_use(hard) + count;
  if (static_cast<rlim_t>(needed) > hard) throw too_few_descriptors(for_what, needed, hard);
  grow_descriptor_table(needed);
  reserved = needed;
}

std::int64_t spare_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<std::int64_t>(limit.rlim_cur) -
         std::max(reserved.load(), descriptors_in_use(limit.rlim_cur));
}

}  // namespace upmi::process
