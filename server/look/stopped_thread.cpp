#include "server/look/stopped_thread.hpp"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <vector>

#include "server/look/shared_ptrace.hpp"

namespace upmi::look {

std::optional<KernelRegisters> StoppedThread::kernel_registers() const {
  KernelRegisters all{};
  iovec room{&all, sizeof all};
  const bool read =
      knows_processor && shared_ptrace(PTRACE_GETREGSET, tid_, NT_PRSTATUS, &room) == 0;
  // A 32-bit program has fewer.
  return read && room.iov_len == sizeof all ? std::optional(all) : std::nullopt;
}

bool StoppedThread::set_kernel_registers(const KernelRegisters& all) const {
  KernelRegisters copy = all;
  iovec room{&copy, sizeof copy};
  return shared_ptrace(PTRACE_SETREGSET, tid_, NT_PRSTATUS, &room) == 0;
}

std::optional<Capture> StoppedThread::registers() const {
  const auto all = kernel_registers();
  return all ? capture_of_registers(&*all, sizeof *all) : std::nullopt;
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

int StoppedThread::set_breakpoint(const ReturnPoint& point) const {
  const auto all = kernel_registers();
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

#elif defined(__aarch64__)

namespace {

// Of the first hardware breakpoint.
bool set_debug_registers(int tid, std::uint64_t address, std::uint32_t control) {
  struct {
    std::uint64_t ignored_header;
    std::uint64_t address;
    std::uint32_t control;
    std::uint32_t padding;
  } state{0, address, control, 0};
  iovec room{&state, sizeof state};
  return shared_ptrace(PTRACE_SETREGSET, tid, NT_ARM_HW_BREAK, &room) == 0;
}

// A function may keep its return address anywhere in its frame, with a signature in the top half.
bool has_return_address(int tid, std::uint64_t stack_top, const ReturnPoint& point) {
  constexpr std::uint64_t largest_frame = std::uint64_t{256} << 10;
  if (stack_top >= point.stack_pointer) return false;
  const std::uint64_t size = std::min(point.stack_pointer - stack_top, largest_frame);
  std::vector<std::uint32_t> halves(size / sizeof(std::uint32_t));
  const iovec here{halves.data(), halves.size() * sizeof(std::uint32_t)};
  const iovec there{reinterpret_cast<void*>(point.stack_pointer - size), here.iov_len};
  process_vm_readv(tid, &here, 1, &there, 1, 0);
  return std::ranges::count(halves, static_cast<std::uint32_t>(point.address)) > 0;
}

}  // namespace

int StoppedThread::set_breakpoint(const ReturnPoint& point) const {
  const auto all = kernel_registers();
  if (!all || !has_return_address(tid_, all->sp, point)) return EAGAIN;
  constexpr std::uint32_t enabled = 1, in_user_mode = 2 << 1, whole_instruction = 0xf << 5;
  const bool set =
      set_debug_registers(tid_, point.address, enabled | in_user_mode | whole_instruction);
  return set ? 0 : errno;
}

// No register tells, but the signal is in the thread's queue.
bool StoppedThread::breakpoint_fired() const {
  struct {
    std::uint64_t index = 0;
    std::uint32_t flags = 0;
    std::int32_t count = 1;
  } wanted;
  for (siginfo_t queued{}; shared_ptrace(PTRACE_PEEKSIGINFO, tid_, &wanted, &queued) == 1;
       ++wanted.index) {
    if (is_breakpoint_trap(queued)) return true;
  }
  return false;
}

void StoppedThread::clear_breakpoint() const { set_debug_registers(tid_, 0, 0); }

#else

int StoppedThread::set_breakpoint(const ReturnPoint& /*point*/) const { return ENOTSUP; }
bool StoppedThread::breakpoint_fired() const { return false; }
void StoppedThread::clear_breakpoint() const {}

#endif

}  // namespace upmi::look
