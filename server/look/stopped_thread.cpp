#include "server/look/stopped_thread.hpp"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <cerrno>
#include <cstddef>

#include "server/look/registers.hpp"
#include "server/look/shared_ptrace.hpp"

namespace upmi::look {

#if defined(__x86_64__) || defined(__aarch64__)
namespace {

std::optional<user_regs_struct> read_registers(int tid) {
  user_regs_struct all{};
  iovec room{&all, sizeof all};
  const bool read = shared_ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &room) == 0;
  // A 32-bit program has fewer.
  return read && room.iov_len == sizeof all ? std::optional(all) : std::nullopt;
}

}  // namespace
#endif

std::optional<Capture> StoppedThread::registers() const {
#if defined(__x86_64__) || defined(__aarch64__)
  if (const auto all = read_registers(tid_)) return capture_of_registers(&*all, sizeof *all);
#endif
  return std::nullopt;
}

#if defined(__x86_64__)

namespace {

constexpr int address_register = 0;
constexpr int status_register = 6;
constexpr int control_register = 7;

std::size_t offset_of(int debug_register) {
  return offsetof(user, u_debugreg) + debug_register * sizeof(long);
}

bool set_debug_register(int tid, int number, std::uint64_t value) {
  return shared_ptrace(PTRACE_POKEUSER, tid, offset_of(number), value) == 0;
}

}  // namespace

void StoppedThread::hide_interruption() const {
  constexpr long restart_unless_handled = 514;  // The kernel's ERESTARTNOHAND.
  const auto all = read_registers(tid_);
  // A close that was interrupted has closed its descriptor all the same.
  if (all && static_cast<long>(all->orig_rax) >= 0 && all->orig_rax != SYS_close &&
      static_cast<long>(all->rax) == -EINTR) {
    shared_ptrace(PTRACE_POKEUSER, tid_, offsetof(user_regs_struct, rax), -restart_unless_handled);
  }
}

bool StoppedThread::can_hide_interruption() { return true; }

std::optional<Duration> StoppedThread::interrupted_timeout() const {
  const auto all = read_registers(tid_);
  if (!all || (all->orig_rax != SYS_epoll_wait && all->orig_rax != SYS_epoll_pwait) ||
      static_cast<long>(all->rax) != -EINTR || static_cast<int>(all->r10) <= 0) {
    return std::nullopt;
  }
  return std::chrono::milliseconds{static_cast<int>(all->r10)};
}

void StoppedThread::time_out() const {
  shared_ptrace(PTRACE_POKEUSER, tid_, offsetof(user_regs_struct, rax), 0L);
}

int StoppedThread::set_breakpoint(const ReturnPoint& point) const {
  const auto all = read_registers(tid_);
  const long pushed =
      shared_ptrace(PTRACE_PEEKDATA, tid_, point.stack_pointer - sizeof(long), nullptr);
  if (!all || all->rsp >= point.stack_pointer ||
      static_cast<std::uint64_t>(pushed) != point.address) {
    return EAGAIN;
  }
  constexpr std::uint64_t break_on_execution = 1;
  const bool set = set_debug_register(tid_, status_register, 0) &&
                   set_debug_register(tid_, address_register, point.address) &&
                   set_debug_register(tid_, control_register, break_on_execution);
  return set ? 0 : errno;
}

bool StoppedThread::breakpoint_fired() const {
  errno = 0;
  const long status = shared_ptrace(PTRACE_PEEKUSER, tid_, offset_of(status_register), nullptr);
  return errno == 0 && (status & 1) != 0;
}

void StoppedThread::clear_breakpoint() const { set_debug_register(tid_, control_register, 0); }

#else

void StoppedThread::hide_interruption() const {}
bool StoppedThread::can_hide_interruption() { return false; }
std::optional<Duration> StoppedThread::interrupted_timeout() const { return std::nullopt; }
void StoppedThread::time_out() const {}
int StoppedThread::set_breakpoint(const ReturnPoint& /*point*/) const { return ENOTSUP; }
bool StoppedThread::breakpoint_fired() const { return false; }
void StoppedThread::clear_breakpoint() const {}

#endif

}  // namespace upmi::look
