// Interprets a stack: which frames are the program's, and which function the program has called.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/look/sample.hpp"

namespace upmi::look {

struct Call {
  enum class Kind : std::uint8_t {
    none,        // Neither MPI, PMI nor torch.distributed.
    with_peers,  // Only another rank can end it.
    finalize,
    init,
    pmi,
    open_ended,   // It may end by itself, or through somebody outside the job.
    torch,        // Of torch.distributed. Other threads may do its work: see torch_frames.hpp.
    torch_store,  // The same, for a key that the script has asked for.
  };

  Kind kind = Kind::none;
  std::string name;  // The function that the program called, even if that is not MPI's.
  // The index of the program's frame that made the call, or the stack's size if there is none.
  std::size_t caller = 0;
  // From inside MPI, it runs the program's own code or waits for a GPU.
  bool works_inside = false;

  bool is_of_torch() const { return kind == Kind::torch || kind == Kind::torch_store; }
};

// `gloo_awaits_peer` is true if any thread of the process does so.
Call read_call(const Stack& stack, bool gloo_awaits_peer = false);
bool gloo_awaits_peer(const std::vector<ThreadSample>& threads);

// Of the frame's module, without its folder.
std::string_view file_name(const StackFrame& frame);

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
