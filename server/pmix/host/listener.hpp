// Stands in for the port that libpmix would listen on, so that nobody but the gate can reach it.
#pragma once

#include "libupmi/base/system.hpp"

namespace upmi::pmix::host {

// libpmix gets this socket from its next accept().
void hand_to_libpmix(Descriptor client);

}  // namespace upmi::pmix::host
