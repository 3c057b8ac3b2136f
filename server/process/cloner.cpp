#include "server/process/cloner.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <system_error>
#include <thread>

#include "libupmi/base/sockets.hpp"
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

struct Outcome {
  const char* failed_step = nullptr;  // Null if it was the exec.
  int error = 0;
};

struct Child {
  const ChildSetup& setup;
  CloneProgress& progress;
  std::array<int, 5> slots;  // Ascending.
  int parent;
  // These two are for a child that has a copy of the whole table.
  int table_size = 0;
  int report = -1;
  Outcome outcome;
  int gate = -1;  // The child's end of an ExecGate, if it has to pass one.
};

// Calls ChildSetup::before_exec, which the cloning thread cannot: it is blocked until the exec. The
// child sends its pid, and waits for the end of the stream.
class ExecGate {
 public:
  explicit ExecGate(const std::function<void(int pid)>& before_exec) {
    auto [ours, theirs] = socket_pair();
    ours_ = std::move(ours);
    theirs_ = std::move(theirs);
    const auto serve = [&before_exec, socket = ours_.get()] {
      int pid = 0;
      if (recv(socket, &pid, sizeof pid, MSG_WAITALL) == sizeof pid) before_exec(pid);
      shutdown(socket, SHUT_WR);
    };
    try {
      thread_ = std::thread(serve);
    } catch (const std::system_error& error) {
      throw SystemError("create a thread", error.code().value());
    }
  }
  ExecGate(const ExecGate&) = delete;
  ExecGate& operator=(const ExecGate&) = delete;
  ~ExecGate() {
    shutdown(theirs_.get(), SHUT_WR);
    thread_.join();
  }

  int childs_end() const { return theirs_.get(); }

 private:
  Descriptor ours_;
  Descriptor theirs_;
  std::thread thread_;
};

// valgrind would end us for asking. qemu-user only refuses.
bool may_share_table() {
  return syscall(close_range_call, last_descriptor, last_descriptor, 0) == 0 &&
         !contains_any(environment_variable("LD_PRELOAD").value_or(""), {"vgpreload"});
}

int descriptor_table_size() {
  const std::string status = read_file("/proc/self/status");
  std::string_view rest = std::string_view(status).substr(status.find("FDSize:"));
  take_until(rest, ':');
  return parse_number<int>(trim(take_until(rest, '\n'))).value_or(1024);
}

// From here to the exec, the child runs in our memory: raw system calls only.
#define UPMI_UNSANITIZED __attribute__((no_sanitize("address", "thread")))

UPMI_UNSANITIZED void close_from(const Child& child, int first, int last) {
  if (child.report < 0) {
    syscall(close_range_call, first, last, 0);
    return;
  }
  for (int fd = first; fd < child.table_size && (last < 0 || fd <= last); ++fd) {
    if (fd != child.report) syscall(SYS_close, fd);
  }
}

UPMI_UNSANITIZED bool move_descriptor(int from, int to) {
  return (from == to ? syscall(SYS_fcntl, from, F_SETFD, 0) : syscall(SYS_dup3, from, to, 0)) >= 0;
}

UPMI_UNSANITIZED bool arrange_descriptors(const Child& child) {
  const auto [in, out, err, socket, connector] = child.slots;
  if (child.report < 0 &&
      syscall(close_range_call, connector + 1, last_descriptor, close_range_unshare) != 0) {
    return false;
  }
  if (!move_descriptor(in, 0) || !move_descriptor(out, 1) || !move_descriptor(err, 2)) return false;
  // A slot may lie just where the other one goes, so that one moves first.
  const bool has_socket = child.setup.socket >= 0;
  const bool has_connector = child.setup.connector >= 0;
  const bool socket_first = socket == connector_descriptor;
  if (has_socket && socket_first && !move_descriptor(socket, pmi_descriptor)) return false;
  if (has_connector && !move_descriptor(connector, connector_descriptor)) return false;
  if (has_socket && !socket_first && !move_descriptor(socket, pmi_descriptor)) return false;

  int next = 3;
  for (const int kept :
       {has_socket ? pmi_descriptor : 0, has_connector ? connector_descriptor : 0}) {
    if (kept == 0) continue;
    close_from(child, next, kept - 1);
    next = kept + 1;
  }
  close_from(child, next, -1);
  return true;
}

UPMI_UNSANITIZED void pass_gate(int gate) {
  int pid = static_cast<int>(syscall(SYS_getpid));
  if (syscall(SYS_write, gate, &pid, sizeof pid) == sizeof pid) syscall(SYS_read, gate, &pid, 1);
}

// Returns the step that failed.
UPMI_UNSANITIZED const char* become_program(const Child& child) {
  const ChildSetup& setup = child.setup;
  if (setup.is_cancelled != nullptr && setup.is_cancelled->load(std::memory_order_relaxed)) {
    errno = ECANCELED;
    return "start a process";
  }
  syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  if (syscall(SYS_getppid) != child.parent) return "outlive the supervisor";
  if (child.gate >= 0) pass_gate(child.gate);
  if (!arrange_descriptors(child)) return "arrange a new process's descriptors";
  syscall(SYS_setpgid, 0, 0);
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
  child.outcome.failed_step = become_program(child);
  child.outcome.error = errno;
  child.progress.has_failed.store(true, std::memory_order_relaxed);
  if (child.report >= 0) syscall(SYS_write, child.report, &child.outcome, sizeof child.outcome);
  return 1;
}

int clone_child(Child& child, char* stack, int more_flags) {
  constexpr int flags = CLONE_VM | CLONE_VFORK | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  // This store publishes to the follower all that this thread has set up for the child.
  child.progress.is_before_exec = 1;
  return __clone(run_child, stack, flags | more_flags | SIGCHLD, &child, &child.progress.pid,
                 nullptr, &child.progress.is_before_exec);
}

// Emulators turn this into a fork, whose child shares no memory with us and is not waited for. So
// the outcome comes through a pipe, which the exec closes.
int clone_with_own_table(Child& child, char* stack) {
  io::Pipe pipe = io::Pipe::open();
  Descriptor report(check(fcntl(pipe.writer.get(), F_DUPFD_CLOEXEC, connector_descriptor + 1),
                          "reserve a descriptor"));
  pipe.writer.reset();
  child.report = report.get();
  child.table_size = descriptor_table_size();
  const int pid = check(clone_child(child, stack, 0), "create a process");
  report.reset();
  while (read(pipe.reader.get(), &child.outcome, sizeof child.outcome) < 0 && errno == EINTR) {
  }
  return pid;
}

}  // namespace

ProcessCloner::ProcessCloner()
    : null_(io::open_null()), stack_(new char[stack_size]), can_share_table_(may_share_table()) {
  int lowest = 3;
  for (Descriptor& slot : slots_) {
    slot.reset(check(fcntl(null_.get(), F_DUPFD_CLOEXEC, lowest), "reserve a descriptor"));
    lowest = slot.get();
  }
}

int ProcessCloner::start(const ChildSetup& setup) {
  CloneProgress unfollowed;
  Child child{setup, setup.progress != nullptr ? *setup.progress : unfollowed, {}, getpid()};
  const auto [in, out, err] = setup.streams;
  const std::array sources{in, out, err, setup.socket, setup.connector};
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const int source = sources[i] >= 0 ? sources[i] : null_.get();
    child.slots[i] = check(dup3(source, slots_[i].get(), O_CLOEXEC), "pass on a descriptor");
  }
  std::optional<ExecGate> gate;
  if (setup.before_exec) child.gate = gate.emplace(setup.before_exec).childs_end();
  char* const stack = stack_.get() + stack_size;
  int pid = -1;
  if (can_share_table_) {
    pid = clone_child(child, stack, CLONE_FILES);
    can_share_table_ = pid >= 0 || errno != EINVAL;
  }
  pid = can_share_table_ ? check(pid, "create a process") : clone_with_own_table(child, stack);
  const auto [failed_step, error] = child.outcome;
  child.progress.has_failed = error != 0;
  child.progress.pid = pid;
  child.progress.is_before_exec = 0;
  if (error == 0) return pid;
  waitpid(pid, nullptr, 0);
  if (failed_step != nullptr) throw SystemError(failed_step, error);
  throw ExecError("run " + quote(setup.path), error);
}

void ProcessCloner::release_descriptors() {
  for (const Descriptor& slot : slots_) dup3(null_.get(), slot.get(), O_CLOEXEC);
}

}  // namespace upmi::process
