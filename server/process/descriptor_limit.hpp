// The limit on open files, which a launcher of many ranks has to raise.
#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <string_view>

#include "server/job/errors.hpp"

namespace upmi::process {

// Raises the soft limit to the hard one. Returns the limit as it first was, which is the one to
// give to children: some programs cannot cope with a high one.
rlimit raise_descriptor_limit();

StartError too_few_descriptors(std::string_view for_what, std::int64_t needed, std::int64_t limit);

// Call before any other thread starts, if the number of descriptors is not known by then. Later,
// each growth of the kernel's table takes some 10 ms.
void grow_descriptor_table(std::int64_t size = 2048);

// Makes room for `count` more descriptors. Throws StartError, with the limit that is needed.
void reserve_descriptors(std::int64_t count, std::string_view for_what);

// Roughly how many descriptors are neither open nor reserved. Any thread may ask.
std::int64_t spare_descriptors();

}  // namespace upmi::process
