// Lets py-spy read a rank's memory under Yama, where only the rank's ancestors may.
//
// The supervisor is such an ancestor, and has opened /proc/PID/mem. A seccomp filter hands each
// process_vm_readv() of py-spy's to this process, which answers from that descriptor. So no rank
// has to allow a tracer, and it does not matter which wrapper has started Python.
#pragma once

#include <functional>

namespace upmi::look::stacks {

// Runs `work` on a thread of its own, and waits for it. The programs that `work` starts can read
// the process `pid`, whose memory is open as `memory`, and no other process. `work` must not throw.
// It is not run if the kernel has no such filters, which came with Linux 5.0.
void run_with_lent_memory(int pid, int memory, const std::function<void()>& work);

}  // namespace upmi::look::stacks
