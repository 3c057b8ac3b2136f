// What a stack walk has to learn from the processor's instructions, since no table tells it.
//
// Only x86-64 and AArch64 are understood. Elsewhere, these functions find nothing.
#pragma once

#include <cstdint>
#include <optional>

#include "server/look/messages.hpp"
#include "server/look/stacks/memory.hpp"

namespace upmi::look::stacks {

// A thread's state in one frame.
struct FrameState {
  std::uint64_t program_counter = 0;
  Registers registers;
};

// Without the signature that pointer authentication puts in its top bits.
std::uint64_t plain_address(std::uint64_t return_address);

// The function that was called, behind any entry of the procedure linkage table. A call through a
// function pointer cannot be followed.
std::optional<std::uint64_t> callee_of(std::uint64_t return_address, const ReadWord& code);

// The caller's state, for a thread that has made a call and has run nothing since.
std::optional<FrameState> undo_call(FrameState callee, const ReadWord& stack);

// The caller's state, for code that has no unwinding rules. On AArch64 that is the whole vDSO, and
// each entry of the procedure linkage table.
std::optional<FrameState> simulate_return(const FrameState& callee, const ReadWord& code,
                                          const ReadWord& stack);

// Whether this is the code that signal handlers return to, where no unwinding rule says so.
bool is_signal_return(std::uint64_t address, const ReadWord& code);
// The state that the kernel has saved in a signal's frame, which is at that stack pointer.
std::optional<FrameState> interrupted_state(std::uint64_t signal_frame, const ReadWord& stack);

}  // namespace upmi::look::stacks
