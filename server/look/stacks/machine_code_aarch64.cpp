#include <ucontext.h>

#include <csignal>
#include <cstddef>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "server/look/stacks/machine_code.hpp"

#ifdef __aarch64__

namespace upmi::look::stacks {
namespace {

constexpr Word instruction_size = 4;
constexpr std::size_t link_register = 30;

class Instruction {
 public:
  // One that cannot be read is 0, which is undefined.
  Instruction(const ReadWord& code, Word address)
      : bits_(code(address & ~Word{7}).value_or(0) >> 8 * (address & 4)) {}

  bool is(std::uint32_t pattern, std::uint32_t mask = ~0U) const {
    return (bits_ & mask) == pattern;
  }
  Word field(int lowest, int width) const { return bits_ >> lowest & ((Word{1} << width) - 1); }
  Word signed_field(int lowest, int width) const {
    const Word sign = Word{1} << (width - 1);
    return (field(lowest, width) ^ sign) - sign;
  }

  bool is_direct_call() const { return is(0x94000000, 0xfc000000); }
  // Of a branch whose distance is in that field.
  Word target(Word address, int lowest, int width) const {
    return address + instruction_size * signed_field(lowest, width);
  }

 private:
  std::uint32_t bits_;
};

// One way through a function, from where the thread is to the function's end. It follows only what
// prologues and epilogues do: move the stack pointer, and save and restore registers.
class Path {
 public:
  enum class Step : std::uint8_t { taken, returned, lost };

  explicit Path(FrameState start) : state_(std::move(start)) {}

  const FrameState& state() const { return state_; }

  // At a conditional branch, this path goes straight on, and the other way is added to `forks`.
  Step step(const ReadWord& code, const ReadWord& stack, std::vector<Path>& forks) {
    const Word address = state_.program_counter;
    const Instruction next(code, address);
    state_.program_counter += instruction_size;
    const auto fork = [&](int width) {
      forks.push_back(*this);
      forks.back().state_.program_counter = next.target(address, 5, width);
    };
    // ret, retaa or retab; or the br x17 that ends an entry of the procedure linkage table.
    if (next.is(0xd65f03c0) || next.is(0xd65f0bff, 0xfffffbff) || next.is(0xd61f0220)) {
      state_.program_counter = plain_address(state_.registers[link_register].value_or(0));
      return state_.program_counter != 0 ? Step::returned : Step::lost;
    }
    if (next.is(0x14000000, 0xfc000000)) {  // b
      state_.program_counter = next.target(address, 0, 26);
    } else if (next.is(0x54000000, 0xff000000) || next.is(0x34000000, 0x7e000000)) {
      fork(19);  // b.cond, cbz, cbnz
    } else if (next.is(0x36000000, 0x7e000000)) {
      fork(14);  // tbz, tbnz
    } else if (next.is_direct_call() || next.is(0xd63f0000, 0xfffffc1f)) {
      state_.registers[link_register].reset();     // bl, blr
    } else if (next.is(0x910003ff, 0xbf8003ff)) {  // add or sub, of sp and a constant
      const Word amount = next.field(10, 12) << 12 * next.field(22, 1);
      move_stack_pointer(next.field(30, 1) != 0 ? -amount : amount);
    } else if (next.is(0x280003e0, 0x380003e0)) {
      transfer_pair(next, stack);
    } else if (next.is(0xf80007e0, 0xffa007e0)) {  // ldr or str, which also moves sp
      const Word slot = top() + (next.field(11, 1) != 0 ? next.signed_field(12, 9) : 0);
      transfer(next, next.field(0, 5), slot, stack);
      move_stack_pointer(next.signed_field(12, 9));
    } else if (next.is(0xf90003e0, 0xff8003e0)) {  // ldr or str, at an offset from sp
      transfer(next, next.field(0, 5), top() + sizeof(Word) * next.field(10, 12), stack);
    } else if (is_beyond_simulation(next)) {
      return Step::lost;
    }
    return Step::taken;
  }

 private:
  static bool is_beyond_simulation(const Instruction& next) {
    const bool sets_stack_pointer = next.is(0x9100001f, 0xbf80001f) ||  // add, sub: a constant
                                    next.is(0x8b20001f, 0xbfe0001f) ||  // add, sub: a register
                                    next.is(0x9200001f, 0xff80001f);    // and
    const bool jumps_to_register = next.is(0xd6000000, 0xfe000000);
    const bool traps = next.is(0, 0xffff0000) || next.is(0xd4200000, 0xffe0001f);  // udf, brk
    return sets_stack_pointer || jumps_to_register || traps;
  }

  Word top() const { return state_.registers[stack_pointer].value_or(0); }
  void move_stack_pointer(Word distance) { state_.registers[stack_pointer] = top() + distance; }

  // ldp or stp, with sp as its base.
  void transfer_pair(const Instruction& next, const ReadWord& stack) {
    const bool is_vector = next.field(26, 1) != 0;
    const Word size = Word{4} << (is_vector ? next.field(30, 2) : next.field(31, 1));
    const Word offset = size * next.signed_field(15, 7);
    const bool moves_base = next.field(23, 1) != 0;
    const bool moves_afterwards = moves_base && next.field(24, 1) == 0;
    const Word slot = top() + (moves_afterwards ? 0 : offset);
    if (!is_vector && size == sizeof(Word)) {
      transfer(next, next.field(0, 5), slot, stack);
      transfer(next, next.field(10, 5), slot + size, stack);
    }
    if (moves_base) move_stack_pointer(offset);
  }

  void transfer(const Instruction& next, std::size_t number, Word slot, const ReadWord& stack) {
    if (number > link_register) return;  // The zero register.
    std::optional<Word>& value = state_.registers[number];
    const bool is_load = next.field(22, 1) != 0;
    if (!is_load) {
      stored_[slot] = value;
    } else {
      value = stored_.contains(slot) ? stored_[slot] : stack(slot);
    }
  }

  FrameState state_;
  std::map<Word, std::optional<Word>> stored_;  // By address.
};

}  // namespace

Word plain_address(Word return_address) {
  // xpaclri, which does nothing on a processor without pointer authentication.
  asm("mov x30, %0; hint 7; mov %0, x30" : "+r"(return_address) : : "x30");
  return return_address;
}

std::optional<Word> callee_of(Word return_address, const ReadWord& code) {
  const Instruction call(code, return_address - instruction_size);
  if (!call.is_direct_call()) return std::nullopt;
  const Word target = call.target(return_address - instruction_size, 0, 26);
  // An entry of the table is: perhaps bti c; adrp x16, PAGE; ldr x17, [x16, OFFSET]; and a jump.
  const Word start = target + (Instruction(code, target).is(0xd503245f) ? instruction_size : 0);
  const Instruction page(code, start);
  const Instruction load(code, start + instruction_size);
  if (!page.is(0x90000010, 0x9f00001f) || !load.is(0xf9400211, 0xffc003ff)) return target;
  const Word pages = page.signed_field(5, 19) << 2 | page.field(29, 2);
  return code((((start >> 12) + pages) << 12) + sizeof(Word) * load.field(10, 12));
}

std::optional<FrameState> undo_call(FrameState callee, const ReadWord& /*stack*/) {
  const std::optional<Word> return_address = callee.registers.at(link_register);
  if (!return_address) return std::nullopt;
  callee.program_counter = plain_address(*return_address);
  return callee;
}

// The frame pointer would give the return address, but not the caller's stack pointer, and not in
// a leaf function or a prologue.
std::optional<FrameState> simulate_return(const FrameState& callee, const ReadWord& code,
                                          const ReadWord& stack) {
  constexpr std::size_t most_instructions = 1024;
  if (!callee.registers.at(stack_pointer)) return std::nullopt;
  std::set<Word> visited;
  for (std::vector paths{Path(callee)}; !paths.empty();) {
    Path path = std::move(paths.back());
    paths.pop_back();
    Path::Step step = Path::Step::taken;
    while (step == Path::Step::taken && visited.size() < most_instructions &&
           visited.insert(path.state().program_counter).second) {
      step = path.step(code, stack, paths);
    }
    if (step == Path::Step::returned) return path.state();
  }
  return std::nullopt;
}

bool is_signal_return(Word address, const ReadWord& code) {
  // mov x8, SYS_rt_sigreturn; svc 0. The thread may be at either.
  const auto begins_at = [&](Word start) {
    return Instruction(code, start).is(0xd2801168) &&
           Instruction(code, start + instruction_size).is(0xd4000001);
  };
  return begins_at(address) || begins_at(address - instruction_size);
}

std::optional<FrameState> interrupted_state(Word signal_frame, const ReadWord& stack) {
  const Word context = signal_frame + sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext);
  const std::optional<Word> program_counter = stack(context + offsetof(mcontext_t, pc));
  if (!program_counter) return std::nullopt;
  FrameState state{*program_counter, Registers(stack_pointer + 1)};
  // The stack pointer follows x30, as in DWARF.
  for (std::size_t i = 0; i <= stack_pointer; ++i)
    state.registers[i] = stack(context + offsetof(mcontext_t, regs) + i * sizeof(Word));
  return state;
}

}  // namespace upmi::look::stacks

#endif
