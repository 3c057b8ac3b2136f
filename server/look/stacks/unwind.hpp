// Walks a thread's stack by the rules that libdw finds in the modules.
//
// libdw's own walk reads those again for each process, and cannot tell the end of a stack from a
// frame that it does not understand. CallTimer must know which it is.
//
// The frames of a thread that has run on come from its capture alone. The process's memory then
// serves only to find the missing pages.
#pragma once

#include "server/look/messages.hpp"
#include "server/look/stacks/address_space.hpp"
#include "server/look/stacks/memory.hpp"

namespace upmi::look::stacks {

Stack unwind(const Capture& capture, AddressSpace& space, const ReadWord& memory);

}  // namespace upmi::look::stacks
