// Interprets a stack: which frames are the program's, and which function the program has called.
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
  std::string name;  // The function that the program called, even if that is not MPI's.
  // The index of the program's frame that made the call, or the stack's size if there is none.
  std::size_t caller = 0;
  // From inside MPI, it runs the program's own code or waits for a GPU.
  bool works_inside = false;
};

Call read_call(const Stack& stack);

// glibc has several names for each function. This is the one that programs use.
std::string plain_name(const StackFrame& frame);

// In the C library, or in a language's standard library.
bool is_system(const StackFrame& frame);
// In the system, MPI, a network library or a thread pool. Such code only serves the program.
bool is_runtime(const StackFrame& frame);
bool is_gpu_driver(const StackFrame& frame);
// The interpreter, or mpi4py.
bool is_python(const StackFrame& frame);

}  // namespace upmi::look
