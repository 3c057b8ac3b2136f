// What ptrace can do with a thread that has stopped, on each kind of processor. Only its
// tracer thread may call these.
#pragma once

#include <csignal>
#include <cstdint>
#include <optional>

#include "server/look/messages.hpp"
#include "server/look/registers.hpp"

namespace upmi::look {

// Where a call will come back to.
struct ReturnPoint {
  std::uint64_t address = 0;
  std::uint64_t stack_pointer = 0;

  bool operator==(const ReturnPoint&) const = default;
};

inline bool is_breakpoint_trap(const siginfo_t& signal) {
  constexpr int hardware_breakpoint = 4;  // TRAP_HWBKPT, which glibc 2.28 lacks.
  return signal.si_signo == SIGTRAP && signal.si_code == hardware_breakpoint;
}

class StoppedThread {
 public:
  explicit StoppedThread(int tid) : tid_(tid) {}

  // Without the stack.
  std::optional<Capture> registers() const;
  std::optional<KernelRegisters> kernel_registers() const;
  bool set_kernel_registers(const KernelRegisters& all) const;

  // A debug register sends SIGTRAP when the thread gets there. Returns an errno value, which is
  // EAGAIN if the call has returned already.
  int set_breakpoint(const ReturnPoint& point) const;
  bool breakpoint_fired() const;
  void clear_breakpoint() const;

 private:
  int tid_;
};

}  // namespace upmi::look
