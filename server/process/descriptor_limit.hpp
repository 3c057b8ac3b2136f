#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <string_view>

namespace upmi::process {

// Raises the soft limit to the hard one. Returns the limit as it first was, which is the one to
// give to children: some programs cannot cope with a high one.
rlimit raise_descriptor_limit();

// Makes room for `count` more descriptors. Throws StartError, with the limit that is needed.
void reserve_descriptors(std::int64_t count, std::string_view for_what);

}  // namespace upmi::process
