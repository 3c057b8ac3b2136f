#include "server/look/stacks/crash.hpp"

#include <ucontext.h>

#include <cstddef>

#include "server/look/stacks/core_file.hpp"
#include "server/look/stacks/unwind.hpp"

namespace upmi::look::stacks {
namespace {

constexpr std::size_t most_parts = 16;
constexpr std::size_t most_frames_in_part = 256;

using Parts = std::vector<std::vector<StackFrame>>;

// Whether it is the frame that the kernel puts between a signal handler and the interrupted code.
bool is_signal_frame(const StackFrame& frame, Modules& modules) {
  Module* module = modules.find(frame);
  Dwarf_Frame* rules = module == nullptr ? nullptr : module->rules_at(frame.address);
  bool is_signal = false;
  if (rules != nullptr) dwarf_frame_info(rules, nullptr, nullptr, &is_signal);
  return is_signal;
}

#ifdef __x86_64__

// After a call through a bad pointer there are no rules to go by, but nothing has run since.
std::optional<Capture> undo_call(Capture thread, const ReadWord& read) {
  const std::uint64_t top = thread.registers.at(stack_pointer).value_or(0);
  const std::optional<std::uint64_t> return_address = read(top);
  if (!return_address) return std::nullopt;
  thread.program_counter = *return_address - 1;
  thread.registers[stack_pointer] = top + sizeof top;
  return thread;
}

// The stack pointer of a signal's frame points at the registers that the kernel has saved.
std::optional<Capture> interrupted_by(const Stack::Entry& signal_frame, const ReadWord& read) {
  const auto saved = [&](std::size_t index) {
    return read(signal_frame.stack_pointer + offsetof(ucontext_t, uc_mcontext) +
                index * sizeof(greg_t));
  };
  Capture thread{saved(REG_RIP).value_or(0)};
  for (const std::size_t index :
       {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15}) {
    thread.registers.push_back(saved(index));
  }
  return thread;
}

#else

std::optional<Capture> undo_call(const Capture& /*thread*/, const ReadWord& /*read*/) {
  return std::nullopt;
}
std::optional<Capture> interrupted_by(const Stack::Entry& /*frame*/, const ReadWord& /*read*/) {
  return std::nullopt;
}

#endif

Parts walk(std::optional<Capture> thread, AddressSpace& space, Modules& modules,
           const ReadWord& read) {
  Parts parts(1);
  while (thread && parts.size() < most_parts) {
    if (space.find(thread->program_counter).module == nullptr) {
      const bool is_null = thread->program_counter == 0;
      thread = undo_call(*thread, read);
      if (!thread || space.find(thread->program_counter).module == nullptr) break;
      parts.back().push_back({.function = is_null ? "a null function pointer" : "unknown code"});
    }
    const Stack stack = unwind(*thread, space, read);
    thread.reset();
    for (const Stack::Entry& entry : stack.entries) {
      if (!is_signal_frame(entry.frame, modules)) {
        if (parts.back().size() < most_frames_in_part) parts.back().push_back(entry.frame);
        continue;
      }
      parts.emplace_back();
      // The walk ends here if the signal came from a call through a bad pointer.
      if (&entry == &stack.entries.back()) thread = interrupted_by(entry, read);
    }
  }
  if (parts.back().empty()) parts.pop_back();
  return parts;
}

}  // namespace

CrashStack read_crash(const ReadCrash& request, Modules& modules, int memory) {
  if (request.thread) {
    AddressSpace space(request.pid, modules);
    return {.parts = walk(request.thread, space, modules, reader_of(memory))};
  }
  CrashStack stack;
  for (const std::string& path : request.core_files) {
    const CoreFile core(path);
    if (core.pid() == request.pid) {
      AddressSpace space(core.maps(), core.program(), modules);
      const auto read = [&](std::uint64_t address) { return core.read_word(address); };
      return {.parts = walk(core.crashed_thread(), space, modules, read),
              .core_file = path,
              .is_core_cut_short = core.is_cut_short()};
    }
    if (core.pid() == 0 && stack.core_file.empty()) stack.core_file = path;
    if (stack.other_pid == 0) stack.other_pid = core.pid();
  }
  return stack;
}

}  // namespace upmi::look::stacks
