#include "server/look/stacks/crash.hpp"

#include <cstddef>
#include <utility>

#include "server/look/stacks/core_file.hpp"
#include "server/look/stacks/machine_code.hpp"
#include "server/look/stacks/unwind.hpp"

namespace upmi::look::stacks {
namespace {

constexpr std::size_t most_parts = 16;
constexpr std::size_t most_frames_in_part = 256;

using Parts = std::vector<std::vector<StackFrame>>;

std::optional<Capture> capture_of(std::optional<FrameState> state) {
  if (!state) return std::nullopt;
  return Capture{state->program_counter, std::move(state->registers)};
}

Parts walk(std::optional<Capture> thread, AddressSpace& space, const ReadWord& read) {
  Parts parts(1);
  while (thread && parts.size() < most_parts) {
    if (space.find(thread->program_counter).module == nullptr) {
      const bool is_null = thread->program_counter == 0;
      // After a call through a bad pointer there are no rules to go by, but nothing has run since.
      thread = capture_of(undo_call({thread->program_counter, thread->registers}, read));
      if (!thread) break;
      --thread->program_counter;  // Into the call.
      if (space.find(thread->program_counter).module == nullptr) break;
      parts.back().push_back({.function = is_null ? "a null function pointer" : "unknown code"});
    }
    const Stack stack = unwind(*thread, space, read);
    thread.reset();
    for (const Stack::Entry& entry : stack.entries) {
      if (!entry.is_signal_frame) {
        if (parts.back().size() < most_frames_in_part) parts.back().push_back(entry.frame);
        continue;
      }
      parts.emplace_back();
      // The walk ends here if the signal came from a call through a bad pointer.
      if (&entry == &stack.entries.back())
        thread = capture_of(interrupted_state(entry.stack_pointer, read));
    }
  }
  if (parts.back().empty()) parts.pop_back();
  return parts;
}

}  // namespace

CrashStack read_crash(const ReadCrash& request, Modules& modules, int memory) {
  if (request.thread) {
    AddressSpace space(request.pid, modules);
    return {.parts = walk(request.thread, space, reader_of(memory))};
  }
  CrashStack stack;
  for (const std::string& path : request.core_files) {
    const CoreFile core(path);
    if (core.pid() == request.pid) {
      AddressSpace space(core.maps(), core.program(), modules);
      const auto read = [&](std::uint64_t address) { return core.read_word(address); };
      return {.parts = walk(core.crashed_thread(), space, read),
              .core_file = path,
              .is_core_cut_short = core.is_cut_short()};
    }
    if (core.pid() == 0 && stack.core_file.empty()) stack.core_file = path;
    if (stack.other_pid == 0) stack.other_pid = core.pid();
  }
  return stack;
}

}  // namespace upmi::look::stacks
