#include <ucontext.h>

#include <cstddef>
#include <cstring>
#include <string_view>

#include "server/look/stacks/machine_code.hpp"

#ifdef __x86_64__

namespace upmi::look::stacks {
namespace {

// Each of the first three is followed by a displacement from the end of the instruction.
constexpr std::string_view direct_call = "\xe8";
constexpr std::string_view call_through_slot = "\xff\x15";
constexpr std::string_view jump_through_slot = "\xff\x25";
constexpr std::string_view endbr64 = "\xf3\x0f\x1e\xfa";
constexpr std::string_view bnd_prefix = "\xf2";

bool has_bytes(const ReadWord& code, Word address, std::string_view bytes) {
  const std::optional<Word> word = code(address);
  return word && std::memcmp(&*word, bytes.data(), bytes.size()) == 0;
}

// The address that the instruction at `start` refers to, if it has that opcode.
std::optional<Word> operand_of(const ReadWord& code, Word start, std::string_view opcode) {
  const std::optional<Word> word = code(start);
  if (!word || !has_bytes(code, start, opcode)) return std::nullopt;
  const auto displacement = static_cast<std::int32_t>(*word >> 8 * opcode.size());
  return start + opcode.size() + sizeof displacement + displacement;
}

}  // namespace

Word plain_address(Word return_address) { return return_address; }

std::optional<Word> callee_of(Word return_address, const ReadWord& code) {
  const auto call_operand = [&](std::string_view opcode) {
    return operand_of(code, return_address - sizeof(std::int32_t) - opcode.size(), opcode);
  };
  if (const auto slot = call_operand(call_through_slot)) return code(*slot);
  const std::optional<Word> target = call_operand(direct_call);
  if (!target) return std::nullopt;
  Word jump = *target;
  for (const std::string_view prefix : {endbr64, bnd_prefix}) {
    if (has_bytes(code, jump, prefix)) jump += prefix.size();
  }
  const std::optional<Word> slot = operand_of(code, jump, jump_through_slot);
  return slot ? code(*slot) : target;
}

std::optional<FrameState> undo_call(FrameState callee, const ReadWord& stack) {
  const Word top = callee.registers.at(stack_pointer).value_or(0);
  const std::optional<Word> return_address = stack(top);
  if (!return_address) return std::nullopt;
  callee.program_counter = *return_address;
  callee.registers[stack_pointer] = top + sizeof top;
  return callee;
}

// The kernel and the linkers write rules for all of their code.
std::optional<FrameState> simulate_return(const FrameState& /*callee*/, const ReadWord& /*code*/,
                                          const ReadWord& /*stack*/) {
  return std::nullopt;
}

// glibc has rules for that code.
bool is_signal_return(Word /*address*/, const ReadWord& /*code*/) { return false; }

std::optional<FrameState> interrupted_state(Word signal_frame, const ReadWord& stack) {
  const auto saved = [&](std::size_t index) {
    return stack(signal_frame + offsetof(ucontext_t, uc_mcontext) + index * sizeof(greg_t));
  };
  FrameState state{saved(REG_RIP).value_or(0)};
  for (const std::size_t index :
       {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15}) {
    state.registers.push_back(saved(index));
  }
  return state;
}

}  // namespace upmi::look::stacks

#endif
