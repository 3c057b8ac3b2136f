#include "server/process/cloner.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/io/pipe.hpp"

// glibc's clone() under the name that sanitizers, which would take it for a fork, do not wrap.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __clone(int (*)(void*), void*, int, void*, ...);

namespace upmi::process {
namespace {

constexpr std::size_t stack_size = std::size_t{64} << 10;

// Since Linux 5.9, with one number on all architectures; older headers lack them.
constexpr long close_range_call = 436;
constexpr unsigned close_range_unshare = 2;
constexpr unsigned last_descriptor = ~0U;

struct Child {
  const ChildSetup& setup;
  std::array<int, 4> slots;
  bool shares_table;
  int table_size;
  int parent;
  const char* failed_step = nullptr;
  int error = 0;
};

int descriptor_table_size() {
  const std::string status = read_file("/proc/self/status");
  std::string_view rest = std::string_view(status).substr(status.find("FDSize:"));
  take_until(rest, ':');
  return parse_number<int>(trim(take_until(rest, '\n'))).value_or(1024);
}

// From here to the exec, the child runs in our memory: raw system calls only.
#define UPMI_UNSANITIZED __attribute__((no_sanitize("address", "thread")))

UPMI_UNSANITIZED void close_from(const Child& child, int first, int last) {
  if (child.shares_table) {
    syscall(close_range_call, first, last, 0);
    return;
  }
  for (int fd = first; fd < child.table_size && (last < 0 || fd <= last); ++fd) {
    syscall(SYS_close, fd);
  }
}

UPMI_UNSANITIZED bool arrange_descriptors(const Child& child) {
  const int past_slots = *std::max_element(child.slots.begin(), child.slots.end()) + 1;
  if (child.shares_table &&
      syscall(close_range_call, past_slots, last_descriptor, close_range_unshare) != 0) {
    return false;
  }
  for (int fd = 0; fd < 3; ++fd) {
    if (syscall(SYS_dup3, child.slots[fd], fd, 0) < 0) return false;
  }
  const int socket = child.slots[3];
  if (child.setup.descriptors[3] < 0) {
    close_from(child, 3, -1);
    return true;
  }
  const long moved = socket == pmi_descriptor ? syscall(SYS_fcntl, socket, F_SETFD, 0)
                                              : syscall(SYS_dup3, socket, pmi_descriptor, 0);
  close_from(child, 3, pmi_descriptor - 1);
  close_from(child, pmi_descriptor + 1, -1);
  return moved >= 0;
}

// Returns the step that failed.
UPMI_UNSANITIZED const char* become_program(const Child& child) {
  const ChildSetup& setup = child.setup;
  if (!arrange_descriptors(child)) return "arrange a new process's descriptors";
  syscall(SYS_setpgid, 0, 0);
  syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  if (syscall(SYS_getppid) != child.parent) return "outlive the supervisor";
  for (const ChildLimit& each : setup.limits) {
    syscall(SYS_prlimit64, 0, each.resource, &each.limit, nullptr);
  }
  if (!setup.cpu_mask.empty() &&
      syscall(SYS_sched_setaffinity, 0, setup.cpu_mask.size_bytes(), setup.cpu_mask.data()) != 0) {
    return "bind a new process to its CPUs";
  }
  if (setup.directory != nullptr && syscall(SYS_chdir, setup.directory) != 0) {
    return "enter the working directory";
  }
  const sigset_t none{};
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, nullptr, NSIG / 8);
  syscall(SYS_execve, setup.path, setup.argv, setup.environment);
  return nullptr;
}

UPMI_UNSANITIZED int run_child(void* argument) {
  Child& child = *static_cast<Child*>(argument);
  child.failed_step = become_program(child);
  child.error = errno;
  return 1;
}

}  // namespace

ProcessCloner::ProcessCloner()
    : null_(io::open_null()),
      stack_(new char[stack_size]),
      can_unshare_(syscall(close_range_call, last_descriptor, last_descriptor, 0) == 0) {
  for (Descriptor& slot : slots_) {
    slot.reset(check(fcntl(null_.get(), F_DUPFD_CLOEXEC, 3), "reserve a descriptor"));
  }
}

int ProcessCloner::start(const ChildSetup& setup) {
  Child child{setup, {}, can_unshare_, can_unshare_ ? 0 : descriptor_table_size(), getpid()};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const int source = setup.descriptors[i] >= 0 ? setup.descriptors[i] : null_.get();
    child.slots[i] = check(dup3(source, slots_[i].get(), O_CLOEXEC), "pass on a descriptor");
  }
  const int flags = CLONE_VM | CLONE_VFORK | SIGCHLD | (can_unshare_ ? CLONE_FILES : 0);
  const int pid =
      check(__clone(run_child, stack_.get() + stack_size, flags, &child), "create a process");
  if (child.error == 0) return pid;
  waitpid(pid, nullptr, 0);
  if (child.failed_step != nullptr) throw SystemError(child.failed_step, child.error);
  throw ExecError("run " + quote(setup.path), child.error);
}

void ProcessCloner::release_descriptors() {
  for (const Descriptor& slot : slots_) dup3(null_.get(), slot.get(), O_CLOEXEC);
}

}  // namespace upmi::process
