// The CPUs on which a thread may run, on a host of any size.
#pragma once

#include <vector>

namespace upmi::process {

// In rising order. The default is the calling thread. Empty, with errno set, if the kernel
// does not tell, as for a thread that has ended.
std::vector<int> allowed_cpus(int thread = 0);

// The bit mask that sched_setaffinity(2) takes.
std::vector<unsigned long> cpu_mask_of(const std::vector<int>& cpus);

// Binds the calling thread. Changes nothing if none of the CPUs is available to it.
void keep_to_cpus(const std::vector<int>& cpus);

}  // namespace upmi::process
