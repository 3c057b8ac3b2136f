// What the supervisor and upmi-stacks tell each other. Both come from one release.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "libupmi/base/duration.hpp"
#include "server/job/whereabouts.hpp"

namespace upmi::look {

// By their numbers in DWARF. Of a thread that was not stopped, only the stack pointer is known.
using Registers = std::vector<std::optional<std::uint64_t>>;

#if defined(__x86_64__)
constexpr std::size_t stack_pointer = 7;
#elif defined(__aarch64__)
constexpr std::size_t stack_pointer = 31;
#elif defined(__powerpc64__)
constexpr std::size_t stack_pointer = 1;
#else
constexpr std::size_t stack_pointer = 2;
#endif

// A thread at one moment: all of this was copied while the thread stood still.
struct Capture {
  // The parts of a large stack that lie beyond `stack` are copied in pages of this size.
  static constexpr std::size_t page_size = 4096;

  std::uint64_t program_counter = 0;
  Registers registers;
  std::uint64_t stack_address = 0;
  std::string stack;
  std::vector<std::pair<std::uint64_t, std::string>> outer_pages;  // Each with its address.
  bool has_run_on = false;  // So the process's memory now belongs to a later moment.
};

struct Stack {
  struct Entry {
    StackFrame frame;
    // Where the thread will go on, when the frames inside this one have returned.
    std::uint64_t program_counter = 0;
    std::uint64_t stack_pointer = 0;
    bool is_signal_frame = false;  // The kernel's, between a handler and the interrupted code.
  };

  std::vector<Entry> entries;  // The innermost comes first.
  bool complete = false;
  // Set if the stack goes on beyond its capture: the pages that the next capture is likely to need.
  std::vector<std::uint64_t> missing_pages;
};

// Comes with a descriptor of the process's memory, and has no answer of its own.
struct Unwind {
  int pid = 0;  // Of any living thread.
  std::vector<Capture> threads;
};

struct CollectStacks {
  using Answer = std::vector<Stack>;  // For each thread of each Unwind since the last time.
};

struct PythonStacks {
  std::vector<std::pair<int, std::vector<StackFrame>>> by_thread;
  std::string why_none;
};

// Comes with a descriptor of the process's memory, for the next AskPython. It has no answer.
struct LendMemory {
  int pid = 0;
};

struct AskPython {
  using Answer = std::vector<PythonStacks>;
  std::vector<int> pids;
  Duration limit{};
};

// Looks up files and lines.
struct ResolveFrames {
  // A frame becomes several where functions were inlined. Its `build` is 0 from then on.
  using Answer = std::vector<std::vector<StackFrame>>;
  std::vector<StackFrame> frames;
};

struct CrashStack {
  // From the innermost frame outwards. Each part but the last ends in a signal handler, whose
  // signal interrupted the next part.
  std::vector<std::vector<StackFrame>> parts;
  std::string core_file;  // The process's own, or else one that is too damaged to tell.
  int other_pid = 0;      // If none is the process's own: whose core file was found instead.
  bool is_core_cut_short = false;
};

// For a stopped `thread`, whose id is `pid`, with a descriptor of its memory. Otherwise for the one
// of `core_files` that the process `pid` has left.
struct ReadCrash {
  using Answer = CrashStack;
  int pid = 0;
  std::optional<Capture> thread;
  std::vector<std::string> core_files;
};

using Request =
    std::variant<Unwind, CollectStacks, LendMemory, AskPython, ResolveFrames, ReadCrash>;

}  // namespace upmi::look
