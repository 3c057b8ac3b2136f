// Restores the frame of an MPI function that has ended in a jump.
//
// Such a function leaves no frame, and in a stripped library the function that it jumped to has no
// name. Debian's MPICH does that in MPI_Waitany, MPI_Waitsome and about forty others. The
// instruction before the return address still shows what the program called.
#pragma once

#include "server/look/messages.hpp"
#include "server/look/stacks/address_space.hpp"
#include "server/look/stacks/memory.hpp"

namespace upmi::look::stacks {

void restore_tail_calls(Stack& stack, AddressSpace& space, const ReadWord& memory);

}  // namespace upmi::look::stacks
