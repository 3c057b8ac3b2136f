#include "server/look/stacks/machine_code.hpp"

#if !defined(__x86_64__) && !defined(__aarch64__)

namespace upmi::look::stacks {

Word plain_address(Word return_address) { return return_address; }
std::optional<Word> callee_of(Word /*return_address*/, const ReadWord& /*code*/) { return {}; }
std::optional<FrameState> undo_call(FrameState /*callee*/, const ReadWord& /*stack*/) { return {}; }
std::optional<FrameState> simulate_return(const FrameState& /*callee*/, const ReadWord& /*code*/,
                                          const ReadWord& /*stack*/) {
  return {};
}
bool is_signal_return(Word /*address*/, const ReadWord& /*code*/) { return false; }
std::optional<FrameState> interrupted_state(Word /*signal_frame*/, const ReadWord& /*stack*/) {
  return {};
}

}  // namespace upmi::look::stacks

#endif
