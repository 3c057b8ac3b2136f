#include "server/look/stacks/unwind.hpp"

#include <dwarf.h>

#include <cstring>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "server/look/stacks/machine_code.hpp"

namespace upmi::look::stacks {
namespace {

constexpr std::size_t most_frames = 4096;
#ifdef __x86_64__
constexpr std::size_t register_count = 17;
#else
constexpr std::size_t register_count = 32;
#endif

std::optional<Word> word_in(std::string_view copy, Word offset) {
  Word word = 0;
  if (offset >= copy.size() || copy.size() - offset < sizeof word) return std::nullopt;
  std::memcpy(&word, copy.data() + offset, sizeof word);
  return word;
}

// One frame of the walk.
class Cursor {
 public:
  Cursor(const Capture& capture, const ReadWord& memory)
      : capture_(capture), memory_(memory), registers_(capture.registers) {
    registers_.resize(register_count);
  }

  std::optional<Word> get(Word number) const {
    return number < registers_.size() ? registers_[number] : std::nullopt;
  }

  // Once there is one, the walk has read memory of a later moment than the capture's.
  const std::set<Word>& missing_pages() const { return missing_pages_; }

  enum class Step : std::uint8_t { taken, at_end, lost };

  // Moves on to the caller.
  Step step(Dwarf_Frame* rules, Word& program_counter) {
    Dwarf_Op* operations = nullptr;
    std::size_t count = 0;
    const int return_register = dwarf_frame_info(rules, nullptr, nullptr, nullptr);
    if (return_register < 0) return Step::lost;
    if (is_undefined(rules, return_register)) return Step::at_end;
    if (dwarf_frame_cfa(rules, &operations, &count) != 0) return Step::lost;
    frame_address_ = evaluate({operations, count});
    const std::optional<Word> return_address = restore(rules, return_register);
    if (!frame_address_ || !return_address) return Step::lost;

    Registers callers(register_count);
    for (std::size_t i = 0; i < register_count; ++i)
      callers[i] = restore(rules, static_cast<int>(i));
    callers[stack_pointer] = frame_address_;
    registers_ = std::move(callers);
    program_counter = plain_address(*return_address);
    return program_counter == 0 ? Step::at_end : Step::taken;
  }

  // The same, for code that has no rules.
  Step step_by_code(bool is_signal_frame, Word& program_counter) {
    const auto stack = [this](Word address) { return read(address); };
    std::optional<FrameState> caller =
        is_signal_frame ? interrupted_state(get(stack_pointer).value_or(0), stack)
                        : simulate_return({program_counter, registers_}, memory_, stack);
    if (!caller) return Step::lost;
    program_counter = caller->program_counter;
    registers_ = std::move(caller->registers);
    registers_.resize(register_count);
    return Step::taken;
  }

 private:
  static bool is_undefined(Dwarf_Frame* rules, int number) {
    Dwarf_Op room[3];
    Dwarf_Op* operations = nullptr;
    std::size_t count = 0;
    const bool found = dwarf_frame_register(rules, number, room, &operations, &count) == 0;
    return found && count == 0 && operations != nullptr;
  }

  // A register that has no rule is one that the function has left alone.
  std::optional<Word> restore(Dwarf_Frame* rules, int number) {
    Dwarf_Op room[3];
    Dwarf_Op* operations = nullptr;
    std::size_t count = 0;
    if (dwarf_frame_register(rules, number, room, &operations, &count) != 0) return std::nullopt;
    if (count == 0) return get(number);
    const Dwarf_Op& last = operations[count - 1];
    if (last.atom == DW_OP_regx) return get(last.number);
    if (last.atom == DW_OP_stack_value) return evaluate({operations, count - 1});
    const std::optional<Word> slot = evaluate({operations, count});
    return slot && has_been_popped(*slot) ? get(number) : read(slot);
  }

  // In a function's epilogue, the rules still name the slots of registers that it has restored.
  // They lie just below the stack pointer, where a sample of perf's begins.
  bool has_been_popped(Word slot) const {
    return slot < capture_.stack_address &&
           capture_.stack_address - slot <= register_count * sizeof(Word);
  }

  std::optional<Word> read(std::optional<Word> address) {
    if (!address) return std::nullopt;
    if (const auto word = word_in(capture_.stack, *address - capture_.stack_address)) return word;
    for (const auto& [start, page] : capture_.outer_pages) {
      if (const auto word = word_in(page, *address - start)) return word;
    }
    const std::optional<Word> word = memory_(*address);
    if (word && capture_.has_run_on)
      missing_pages_.insert(*address - *address % Capture::page_size);
    return word;
  }

  static std::optional<Word> combine(std::uint8_t operation, Word left, Word right) {
    switch (operation) {
      case DW_OP_plus:
        return left + right;
      case DW_OP_minus:
        return left - right;
      case DW_OP_mul:
        return left * right;
      case DW_OP_and:
        return left & right;
      case DW_OP_shl:
        return right < 64 ? left << right : 0;
      case DW_OP_ge:
        return static_cast<std::int64_t>(left) >= static_cast<std::int64_t>(right) ? 1 : 0;
      default:
        return std::nullopt;
    }
  }

  // The part of DWARF's language that compilers and linkers use for frames.
  std::optional<Word> evaluate(std::span<const Dwarf_Op> operations) {
    std::vector<Word> stack;
    const auto pop = [&] {
      const Word top = stack.back();
      stack.pop_back();
      return top;
    };
    const auto plus = [](std::optional<Word> base, Word offset) {
      return base ? std::optional(*base + offset) : std::nullopt;
    };
    for (const auto& [atom, number, second_number, offset] : operations) {
      std::optional<Word> result;
      if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31) {
        result = atom - DW_OP_lit0;
      } else if (atom >= DW_OP_const1u && atom <= DW_OP_consts) {
        result = number;
      } else if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31) {
        result = plus(get(atom - DW_OP_breg0), number);
      } else if (atom == DW_OP_bregx) {
        result = plus(get(number), second_number);
      } else if (atom == DW_OP_call_frame_cfa) {
        result = frame_address_;
      } else if (atom == DW_OP_plus_uconst && !stack.empty()) {
        result = pop() + number;
      } else if (atom == DW_OP_deref && !stack.empty()) {
        result = read(pop());
      } else if (atom == DW_OP_drop && !stack.empty()) {
        pop();
        continue;
      } else if (stack.size() >= 2) {
        const Word right = pop();
        result = combine(atom, pop(), right);
      }
      if (!result) return std::nullopt;
      stack.push_back(*result);
    }
    return stack.empty() ? std::nullopt : std::optional(stack.back());
  }

  const Capture& capture_;
  const ReadWord& memory_;
  Registers registers_;
  std::optional<Word> frame_address_;
  std::set<Word> missing_pages_;
};

}  // namespace

Stack unwind(const Capture& capture, AddressSpace& space, const ReadWord& memory) {
  Stack stack;
  Cursor cursor(capture, memory);
  Word program_counter = capture.program_counter;
  // A return address is just past its call, and may be in the next line or the next function.
  bool is_exact = true;
  for (std::size_t depth = 0; depth < most_frames; ++depth) {
    const auto [module, address, in_program] = space.find(program_counter - (is_exact ? 0 : 1));
    if (module == nullptr) break;
    Dwarf_Frame* rules = module->rules_at(address);
    bool is_signal_frame = rules == nullptr && is_signal_return(program_counter, memory);
    if (rules != nullptr) dwarf_frame_info(rules, nullptr, nullptr, &is_signal_frame);
    if (cursor.missing_pages().empty()) {
      stack.entries.push_back({{.function = module->function_at(address),
                                .module = module->path(),
                                .build = module->build(),
                                .address = address,
                                .in_program = in_program},
                               program_counter,
                               cursor.get(stack_pointer).value_or(0),
                               is_signal_frame});
    }
    // What a signal has interrupted was not at a call.
    is_exact = is_signal_frame;
    const Cursor::Step step = rules != nullptr
                                  ? cursor.step(rules, program_counter)
                                  : cursor.step_by_code(is_signal_frame, program_counter);
    stack.complete = step == Cursor::Step::at_end && cursor.missing_pages().empty();
    if (step != Cursor::Step::taken) break;
  }
  stack.missing_pages.assign(cursor.missing_pages().begin(), cursor.missing_pages().end());
  return stack;
}

}  // namespace upmi::look::stacks
