// Walks a thread's stack by the rules that libdw finds in the modules.
//
// libdw's own walk reads those again for each process, and cannot tell the end of a stack from a
// frame that it does not understand. CallTimer must know which it is.
//
// The frames of a thread that has run on come from its capture alone. The process's memory then
// serves only to find the missing pages.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "server/look/messages.hpp"
#include "server/look/stacks/address_space.hpp"

namespace upmi::look::stacks {

// Gives the word at an address of the process, if it can be read.
using ReadWord = std::function<std::optional<std::uint64_t>(std::uint64_t address)>;
// `memory` is /proc/PID/mem, or -1.
ReadWord reader_of(int memory);

Stack unwind(const Capture& capture, AddressSpace& space, const ReadWord& memory);

}  // namespace upmi::look::stacks
