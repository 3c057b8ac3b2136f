#include "server/look/short_write.hpp"

#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <exception>

#include "server/look/shared_ptrace.hpp"
#include "server/process/threads.hpp"

namespace upmi::look {

#ifdef __x86_64__

namespace {

constexpr std::uint64_t syscall_instruction_size = 2;
constexpr std::uint64_t user_code_segment = 0x33;  // Of a 64-bit program.
// No one call moves more than this, whether it is stopped or not.
constexpr std::int64_t largest_transfer = 0x7ffff000;

bool copy_from(int tid, std::uint64_t address, void* room, std::size_t size) {
  const iovec here{room, size};
  const iovec there{reinterpret_cast<void*>(address), size};
  return process_vm_readv(tid, &here, 1, &there, 1, 0) == static_cast<ssize_t>(size);
}

std::vector<iovec> pieces_at(int tid, std::uint64_t address, std::size_t count) {
  std::vector<iovec> pieces(std::min<std::size_t>(count, IOV_MAX));
  if (!copy_from(tid, address, pieces.data(), pieces.size() * sizeof(iovec))) pieces.clear();
  return pieces;
}

std::uint64_t bit_of(int signal) { return std::uint64_t{1} << (signal - 1); }

// The signals that would not interrupt the thread if it were not traced. The kernel drops an
// ignored signal at once, but wakes a traced thread for it.
std::uint64_t ineffective_signals(int tid) {
  const auto status = process::ThreadStatus::of({tid, tid});
  if (status.state == 0) return 0;
  std::uint64_t ineffective = status.blocked | status.ignored;
  for (const int signal : {SIGCHLD, SIGCONT, SIGURG, SIGWINCH}) {
    if (!status.catches(signal)) ineffective |= bit_of(signal);
  }
  return ineffective;
}

}  // namespace

std::optional<ShortWrite> ShortWrite::find(int tid, int signal) try {
  ShortWrite cut;
  cut.tid_ = tid;
  const user_regs_struct& at = cut.original_;
  if (shared_ptrace(PTRACE_GETREGS, tid, nullptr, &cut.original_) != 0 ||
      at.cs != user_code_segment)
    return {};
  const auto call = static_cast<long>(at.orig_rax);
  const auto moved = static_cast<std::int64_t>(at.rax);
  if (moved <= 0 || moved >= largest_transfer) return {};

  cut.call_ = call == SYS_writev ? SYS_write : call == SYS_sendmsg ? SYS_sendto : call;
  cut.flags_ = call == SYS_sendmsg ? at.rdx : at.r10;
  if (msghdr message{}; call == SYS_sendmsg && copy_from(tid, at.rsi, &message, sizeof message)) {
    cut.rest_ =
        pieces_at(tid, reinterpret_cast<std::uint64_t>(message.msg_iov), message.msg_iovlen);
  } else if (call == SYS_writev) {
    cut.rest_ = pieces_at(tid, at.rsi, at.rdx);
  } else if (call == SYS_write || call == SYS_sendto) {
    cut.rest_ = {{reinterpret_cast<void*>(at.rsi), at.rdx}};
  }
  // The kernel counts the calls that are made with this flag, and so does the program.
  if (cut.call_ == SYS_sendto && (cut.flags_ & MSG_ZEROCOPY) != 0) return {};
  cut.skip(moved);
  if (cut.rest_.empty()) return {};
  const std::uint64_t ineffective = ineffective_signals(tid);
  if (signal != 0 && (ineffective & bit_of(signal)) == 0) return {};
  shared_ptrace(PTRACE_GETSIGMASK, tid, sizeof cut.own_mask_, &cut.own_mask_);
  const std::uint64_t mask = cut.own_mask_ | ineffective;
  shared_ptrace(PTRACE_SETSIGMASK, tid, sizeof mask, &mask);
  return cut;
} catch (const std::exception&) {
  return {};  // Out of memory. The write stays short, as after a signal.
}

void ShortWrite::skip(std::uint64_t bytes) {
  auto piece = rest_.begin();
  for (; piece != rest_.end() && piece->iov_len <= bytes; ++piece) bytes -= piece->iov_len;
  rest_.erase(rest_.begin(), piece);
  if (rest_.empty()) return;
  rest_.front() = {static_cast<char*>(rest_.front().iov_base) + bytes,
                   rest_.front().iov_len - bytes};
}

void ShortWrite::prepare_call() const {
  user_regs_struct next = original_;
  next.rip -= syscall_instruction_size;
  next.orig_rax = -1;
  next.rax = call_;
  next.rsi = reinterpret_cast<std::uint64_t>(rest_.front().iov_base);
  next.rdx = rest_.front().iov_len;
  next.r10 = flags_;
  next.r8 = next.r9 = 0;
  shared_ptrace(PTRACE_SETREGS, tid_, nullptr, &next);
}

// A call that is short again has met a signal, an error or a descriptor that does not block. The
// first would have ended there too.
bool ShortWrite::take_result() {
  user_regs_struct after{};
  if (shared_ptrace(PTRACE_GETREGS, tid_, nullptr, &after) != 0) return false;
  const auto moved = static_cast<std::int64_t>(after.rax);
  if (moved <= 0) return false;
  const bool is_whole = after.rax == rest_.front().iov_len;
  original_.rax += moved;
  skip(moved);
  return is_whole && !rest_.empty();
}

void ShortWrite::conclude() const {
  shared_ptrace(PTRACE_SETREGS, tid_, nullptr, &original_);
  shared_ptrace(PTRACE_SETSIGMASK, tid_, sizeof own_mask_, &own_mask_);
}

#else

std::optional<ShortWrite> ShortWrite::find(int /*tid*/, int /*signal*/) { return std::nullopt; }
void ShortWrite::prepare_call() const {}
bool ShortWrite::take_result() { return false; }
void ShortWrite::conclude() const {}

#endif

}  // namespace upmi::look
