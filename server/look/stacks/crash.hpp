// Walks the stack of a thread that has crashed.
#pragma once

#include "server/look/messages.hpp"
#include "server/look/stacks/address_space.hpp"

namespace upmi::look::stacks {

// `memory` is /proc/PID/mem, if the request is for a living thread.
CrashStack read_crash(const ReadCrash& request, Modules& modules, int memory);

}  // namespace upmi::look::stacks
