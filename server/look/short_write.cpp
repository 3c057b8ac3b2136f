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

namespace {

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

std::optional<ShortWrite> ShortWrite::find(const SystemCall& call, int signal) try {
  const int tid = call.tid;
  const long number = call.number;
  const SystemCall::Arguments& arguments = call.arguments;
  if (call.result <= 0 || call.result >= largest_transfer) return {};

  ShortWrite cut;
  cut.original_ = call;
  cut.number_ = number == SYS_writev ? SYS_write : number == SYS_sendmsg ? SYS_sendto : number;
  cut.flags_ = arguments[number == SYS_sendmsg ? 2 : 3];
  if (msghdr message{};
      number == SYS_sendmsg && copy_from(tid, arguments[1], &message, sizeof message)) {
    cut.rest_ =
        pieces_at(tid, reinterpret_cast<std::uint64_t>(message.msg_iov), message.msg_iovlen);
  } else if (number == SYS_writev) {
    cut.rest_ = pieces_at(tid, arguments[1], arguments[2]);
  } else if (number == SYS_write || number == SYS_sendto) {
    cut.rest_ = {{reinterpret_cast<void*>(arguments[1]), arguments[2]}};
  }
  // The kernel counts the calls that are made with this flag, and so does the program.
  if (cut.number_ == SYS_sendto && (cut.flags_ & MSG_ZEROCOPY) != 0) return {};
  cut.skip(call.result);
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
  const iovec& piece = rest_.front();
  original_.prepare(number_,
                    {original_.arguments[0], reinterpret_cast<std::uint64_t>(piece.iov_base),
                     piece.iov_len, flags_});
}

// A call that is short again has met a signal, an error or a descriptor that does not block. The
// first would have ended there too.
bool ShortWrite::take_result() {
  const std::int64_t moved = original_.read_result();
  if (moved <= 0) return false;
  const bool is_whole = static_cast<std::size_t>(moved) == rest_.front().iov_len;
  original_.result += moved;
  skip(moved);
  return is_whole && !rest_.empty();
}

void ShortWrite::conclude() const {
  original_.finish_with(original_.result);
  shared_ptrace(PTRACE_SETSIGMASK, original_.tid, sizeof own_mask_, &own_mask_);
}

}  // namespace upmi::look
