// Lets py-spy read a rank's memory under Yama, where only the rank's ancestors may.
//
// The supervisor is such an ancestor, and has opened /proc/PID/mem. A seccomp filter hands each
// process_vm_readv() of py-spy's to this process, which answers from that descriptor. So no rank
// has to allow a tracer, and it does not matter which wrapper has started Python.
#pragma once

#include <functional>

namespace upmi::look::stacks {

// Runs `work` on a thread of its own, and waits for it. `work` must not throw.
//
// In the programs that `work` starts, process_vm_readv() reads the process `pid`, whose memory is
// open as `memory`, and fails for any other process. That is no sandbox: all other calls pass.
// Those programs gain no privileges from set-user-ID bits or file capabilities.
//
// `work` is not run if the filter is refused: before Linux 5.0, or in a container whose own filter
// already hands calls to another process.
void run_with_lent_memory(int pid, int memory, const std::function<void()>& work);

}  // namespace upmi::look::stacks
