#include "server/process/affinity.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace upmi::process {

std::vector<int> allowed_cpus(int thread) {
  // The kernel refuses a mask that is smaller than its own.
  std::vector<cpu_set_t> mask(1);
  const auto bytes = [&] { return mask.size() * sizeof(cpu_set_t); };
  while (sched_getaffinity(thread, bytes(), mask.data()) != 0) {
    if (errno != EINVAL || mask.size() >= 1024) return {};
    mask.resize(mask.size() * 2);
  }
  std::vector<int> cpus;
  for (std::size_t cpu = 0; cpu < bytes() * CHAR_BIT; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes(), mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

std::vector<unsigned long> cpu_mask_of(const std::vector<int>& cpus) {
  constexpr std::size_t bits = sizeof(unsigned long) * CHAR_BIT;
  std::vector<unsigned long> mask;
  for (const std::size_t cpu : cpus) {
    mask.resize(std::max(mask.size(), cpu / bits + 1));
    mask[cpu / bits] |= 1UL << cpu % bits;
  }
  return mask;
}

void keep_to_cpus(const std::vector<int>& cpus) {
  const std::vector<unsigned long> mask = cpu_mask_of(cpus);
  syscall(SYS_sched_setaffinity, 0, mask.size() * sizeof(unsigned long), mask.data());
}

}  // namespace upmi::process
