#include "server/look/interrupted_calls.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/text.hpp"
#include "server/look/stopped_thread.hpp"
#include "server/process/proc.hpp"

namespace upmi::look {
namespace {

// A close that was interrupted has closed its descriptor all the same.
[[maybe_unused]] bool needs_restart(const SystemCall& call) {
  return call.result == -EINTR && call.number != SYS_close;
}

}  // namespace

std::optional<Duration> SystemCall::interrupted_timeout() const {
  const auto milliseconds = static_cast<int>(arguments[3]);
  if (!process::Halt{number}.is_epoll() || result != -EINTR || milliseconds <= 0) return {};
  return std::chrono::milliseconds{milliseconds};
}

#if defined(__x86_64__)

void SystemCall::finish_with(std::int64_t new_result) const {
  KernelRegisters next = registers;
  next.rax = new_result;
  StoppedThread(tid).set_kernel_registers(next);
}

void SystemCall::prepare(long new_number, const Arguments& new_arguments) const {
  constexpr std::uint64_t instruction_size = 2;
  KernelRegisters next = registers;
  next.rip -= instruction_size;
  next.orig_rax = -1;
  next.rax = new_number;
  const std::array places{&next.rdi, &next.rsi, &next.rdx, &next.r10, &next.r8, &next.r9};
  for (std::size_t i = 0; i < places.size(); ++i) *places[i] = new_arguments[i];
  StoppedThread(tid).set_kernel_registers(next);
}

std::int64_t SystemCall::read_result() const {
  const auto after = StoppedThread(tid).kernel_registers();
  return after ? static_cast<std::int64_t>(after->rax) : -ESRCH;
}

void InterruptedCalls::expect_stop(int /*tid*/) {}

std::optional<SystemCall> InterruptedCalls::find(int tid) {
  const auto at = StoppedThread(tid).kernel_registers();
  if (!at || static_cast<long>(at->orig_rax) < 0) return std::nullopt;
  return SystemCall{tid,
                    static_cast<long>(at->orig_rax),
                    {at->rdi, at->rsi, at->rdx, at->r10, at->r8, at->r9},
                    static_cast<std::int64_t>(at->rax),
                    *at};
}

void SystemCall::hide_interruption(int /*signal*/) const {
  constexpr long restart_unless_handled = 514;  // The kernel's ERESTARTNOHAND.
  if (needs_restart(*this)) finish_with(-restart_unless_handled);
}

#elif defined(__aarch64__)

constexpr std::size_t number_register = 8;

void SystemCall::finish_with(std::int64_t new_result) const {
  KernelRegisters next = registers;
  next.regs[0] = new_result;
  StoppedThread(tid).set_kernel_registers(next);
}

void SystemCall::prepare(long new_number, const Arguments& new_arguments) const {
  constexpr std::uint64_t instruction_size = 4;
  KernelRegisters next = registers;
  next.pc -= instruction_size;
  next.regs[number_register] = new_number;
  std::ranges::copy(new_arguments, next.regs);
  StoppedThread(tid).set_kernel_registers(next);
}

std::int64_t SystemCall::read_result() const {
  const auto after = StoppedThread(tid).kernel_registers();
  return after ? static_cast<std::int64_t>(after->regs[0]) : -ESRCH;
}

void InterruptedCalls::expect_stop(int tid) try {
  sleep_.reset();
  const std::uint64_t count = process::ThreadStatus::of({tid, tid}).sleeps;
  const process::Halt halt = process::main_halt(tid);
  if (halt.call != process::Halt::no_call) sleep_ = {count, halt};
} catch (const std::exception&) {
  return;  // Out of memory. The call ends as after a signal.
}

std::optional<SystemCall> InterruptedCalls::find(int tid) try {
  const std::optional<Sleep> sleep = std::exchange(sleep_, std::nullopt);
  if (!sleep) return std::nullopt;
  // The thread may have woken meanwhile. The stop counts as a sleep, and so would another call.
  const auto at = StoppedThread(tid).kernel_registers();
  const process::Halt& halt = sleep->halt;
  if (!at || process::ThreadStatus::of({tid, tid}).sleeps > sleep->count + 1 ||
      at->pc != halt.program_counter || at->sp != halt.stack_pointer ||
      static_cast<int>(at->regs[number_register]) != halt.call ||
      !std::equal(halt.arguments.begin() + 1, halt.arguments.end(), at->regs + 1)) {
    return std::nullopt;
  }
  return SystemCall{tid, halt.call, halt.arguments, static_cast<std::int64_t>(at->regs[0]), *at};
} catch (const std::exception&) {
  return std::nullopt;  // Out of memory. The call ends as after a signal.
}

// A signal that comes between this and the restart is like one that comes just before a call.
void SystemCall::hide_interruption(int signal) const try {
  if (!needs_restart(*this)) return;
  const std::string status = read_proc(concat(tid, "/status"));
  const auto signals = [&](std::string_view label) {
    return process::number_after(status, label, 16).value_or(0);
  };
  std::uint64_t due = (signals("SigPnd:") | signals("ShdPnd:")) & ~signals("SigBlk:");
  if (signal != 0) due |= std::uint64_t{1} << (signal - 1);
  if ((due & signals("SigCgt:")) == 0) prepare(number, arguments);
} catch (const std::exception&) {
  return;  // Out of memory. The call ends as after a signal.
}

#else

void SystemCall::finish_with(std::int64_t /*new_result*/) const {}
void SystemCall::prepare(long /*new_number*/, const Arguments& /*new_arguments*/) const {}
std::int64_t SystemCall::read_result() const { return -ENOTSUP; }
void InterruptedCalls::expect_stop(int /*tid*/) {}
std::optional<SystemCall> InterruptedCalls::find(int /*tid*/) { return {}; }
void SystemCall::hide_interruption(int /*signal*/) const {}

#endif

}  // namespace upmi::look
