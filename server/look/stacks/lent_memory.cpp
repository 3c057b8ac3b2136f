#include "server/look/stacks/lent_memory.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <future>
#include <iterator>
#include <stdexcept>
#include <thread>
#include <utility>

#include "libupmi/base/system.hpp"
#include "server/io/pipe.hpp"

namespace upmi::look::stacks {

#ifdef SECCOMP_IOCTL_NOTIF_RECV

namespace {

// For the calling thread, and for all that it starts. Returns the descriptor that gets the calls.
Descriptor intercept_reads() {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog filter{std::size(steps), steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return {};
  return Descriptor(static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter)));
}

// Returns what process_vm_readv() would, or minus an errno value. py-spy reads one piece at a time.
std::int64_t serve_read(const seccomp_notif& call, int pid, int memory) {
  const auto reader = static_cast<int>(call.pid);
  const auto& [target, destinations, destination_count, sources, source_count, flags] =
      call.data.args;
  if (static_cast<int>(target) != pid) return -EPERM;
  if (destination_count != 1 || source_count != 1) return -EINVAL;
  iovec pieces[2]{};
  const iovec room{pieces, sizeof pieces};
  const iovec arguments[]{{reinterpret_cast<void*>(destinations), sizeof(iovec)},
                          {reinterpret_cast<void*>(sources), sizeof(iovec)}};
  if (process_vm_readv(reader, &room, 1, arguments, 2, 0) != sizeof pieces) return -EFAULT;

  const auto& [destination, source] = pieces;
  const std::size_t size = std::min(destination.iov_len, source.iov_len);
  std::size_t done = 0;
  for (char block[1 << 16]; done < size;) {
    const auto offset =
        static_cast<off_t>(reinterpret_cast<std::uintptr_t>(source.iov_base) + done);
    const ssize_t got = pread(memory, block, std::min(sizeof block, size - done), offset);
    if (got <= 0) break;
    const iovec here{block, static_cast<std::size_t>(got)};
    const iovec there{static_cast<char*>(destination.iov_base) + done, here.iov_len};
    if (process_vm_writev(reader, &here, 1, &there, 1, 0) != got) break;
    done += got;
  }
  return done > 0 || size == 0 ? static_cast<std::int64_t>(done) : -EFAULT;
}

// Until `finished` is closed at its other end.
void serve_reads(int listener, int finished, int pid, int memory) {
  pollfd watched[]{{finished, POLLIN, 0}, {listener, POLLIN, 0}};
  while ((poll(watched, std::size(watched), -1) > 0 || errno == EINTR) && watched[0].revents == 0) {
    seccomp_notif call{};
    if ((watched[1].revents & POLLIN) == 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0)
      continue;
    const std::int64_t result = serve_read(call, pid, memory);
    seccomp_notif_resp reply{.id = call.id, .val = result};
    if (result < 0) reply.error = static_cast<int>(result);
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
  }
}

}  // namespace

void run_with_lent_memory(int pid, int memory, const std::function<void()>& work) try {
  io::Pipe finished = io::Pipe::open();
  std::promise<Descriptor> promise;
  std::future<Descriptor> intercepted = promise.get_future();
  const std::jthread filtered([&] {
    Descriptor listener = intercept_reads();
    const bool is_intercepted = static_cast<bool>(listener);
    promise.set_value(std::move(listener));
    if (is_intercepted) work();
    finished.writer.reset();
  });
  const Descriptor listener = intercepted.get();
  serve_reads(listener.get(), finished.reader.get(), pid, memory);
} catch (const std::runtime_error&) {
  return;  // No descriptor or thread is to be had.
}

#else

// The kernel's headers are older than those filters.
void run_with_lent_memory(int /*pid*/, int /*memory*/, const std::function<void()>& /*work*/) {}

#endif

}  // namespace upmi::look::stacks
