// Reads a stack: which frames are the program's, and what it has called.
#pragma once

#include <string>

#include "server/look/messages.hpp"

namespace upmi::look {

struct Call {
  enum class Kind : std::uint8_t {
    none,        // Neither MPI nor PMI.
    with_peers,  // Only another rank can end it.
    finalize,
    init,
    pmi,
    open_ended,  // It may end by itself, or through somebody outside the job.
  };

  Kind kind = Kind::none;
  std::string name;        // Also of a function of the system, if that is what was called.
  std::size_t caller = 0;  // The innermost entry of the program's; the stack's size if it has none.
  // From inside MPI, it runs the program's own code or waits for a GPU.
  bool works_inside = false;
};

Call read_call(const Stack& stack);

// glibc has several names for each function. This is the one that programs use.
std::string plain_name(const StackFrame& frame);

// The C library, or a language's.
bool is_system(const StackFrame& frame);
// The system's, MPI's, a network's or a thread pool's. Such code acts only for the program's.
bool is_runtime(const StackFrame& frame);
bool is_gpu_driver(const StackFrame& frame);
// The interpreter, or mpi4py.
bool is_python(const StackFrame& frame);

}  // namespace upmi::look
