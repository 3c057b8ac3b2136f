#include "server/launch/front.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include <chrono>
#include <map>
#include <thread>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/io/loop.hpp"
#include "server/io/pipe.hpp"
#include "server/io/signals.hpp"
#include "server/pmix/scratch.hpp"
#include "server/process/children.hpp"
#include "server/process/proc.hpp"

namespace upmi::launch {
namespace {

// Otherwise the first descriptors that we open would become the ranks' standard streams.
void fill_closed_streams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) fcntl(io::open_null().release(), F_SETFD, 0);
  }
}

// Ranks inherit these. The raw call also reaches the two signals that glibc keeps for itself.
void restore_default_actions() {
  const unsigned long default_action[8] = {};
  for (int signal = 1; signal < NSIG; ++signal) {
    syscall(SYS_rt_sigaction, signal, default_action, nullptr, NSIG / 8);
  }
}

bool in_background() {
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

void copy_terminal(const Descriptor& to) {
  char block[4096];
  while (true) {
    pollfd typed{STDIN_FILENO, POLLIN, 0};
    poll(&typed, 1, -1);
    // What is typed now is for the shell. `fg` sends a running job no signal, so look again soon.
    if (in_background()) {
      poll(nullptr, 0, 100);
      continue;
    }
    const ssize_t size = read(STDIN_FILENO, block, sizeof block);
    if (size < 0 && (errno == EINTR || errno == EAGAIN || in_background())) continue;
    if (size <= 0 || write_all(to.get(), {block, static_cast<std::size_t>(size)}) != 0) return;
  }
}

sigset_t only(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

// The signal is left pending until it takes effect, so that a SIGCONT still cancels it. The kernel
// also drops it if no shell is there to undo the stop; then the ranks go on too.
void obey_pending_stop(int supervisor) {
  sigset_t pending;
  if (sigpending(&pending) != 0 || sigismember(&pending, SIGTSTP) != 1) return;
  io::pass_to_supervisor(supervisor, SIGTSTP);
  const sigset_t stop = only(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  io::pass_to_supervisor(supervisor, SIGCONT);
}

// timeout(1) signals its child and then its whole group, which must not count as two. The wait also
// lets a scheduler that signals every process reach the supervisor first.
void swallow_echo(int signal) {
  const sigset_t same = only(signal);
  const timespec moment{0, 5'000'000};
  sigtimedwait(&same, nullptr, &moment);
}

// Grid Engine sends a warning to the job's process group and then to each process, which takes as
// long as a walk through all of /proc. `last_passed` has the time at which each warning was last
// passed on.
bool is_echo_of_grid_engine(int signal, std::map<int, Duration>& last_passed) {
  if (!is_warning(signal) || !environment_variable("SGE_JOB_SPOOL_DIR")) return false;
  const Duration now = io::monotonic_now();
  const auto [last, is_first] = last_passed.emplace(signal, now);
  if (!is_first && now - last->second < std::chrono::seconds{2}) return true;
  last->second = now;
  return false;
}

// Waits until a signal is pending, or for the watchdog's next tick.
void await_signal(const Descriptor& any_pending, int supervisor, Watchdog* watchdog) {
  pollfd ready[] = {{any_pending.get(), POLLIN, 0}, {-1, POLLIN, 0}};
  if (watchdog == nullptr) {
    poll(ready, 1, -1);
    return;
  }
  ready[1].fd = watchdog->descriptor();
  if (poll(ready, 2, watchdog->poll_timeout()) != 0) return watchdog->read_renewals();
  if (!watchdog->tick()) return;
  kill(supervisor, SIGKILL);
  // A supervisor that the kernel holds up may not die, so its ranks are not left to die with it.
  for (const int pid : process::list_descendants()) kill(pid, SIGKILL);
  write_all(STDERR_FILENO, concat("upmi: the supervisor on ", printable(host_name()),
                                  " was held up or cut off for longer than --host-timeout, and was "
                                  "killed with its ranks\n"));
}

Exit wait_for(int supervisor, sigset_t handled, Watchdog* watchdog) {
  const Descriptor any_pending(check(signalfd(-1, &handled, SFD_CLOEXEC), "watch for signals"));
  sigdelset(&handled, SIGTSTP);
  std::optional<Exit> result;
  std::map<int, Duration> last_passed;
  while (!result) {
    await_signal(any_pending, supervisor, watchdog);
    obey_pending_stop(supervisor);
    const timespec no_wait{};
    siginfo_t info{};
    const int signal = sigtimedwait(&handled, &info, &no_wait);
    if (signal == SIGCHLD) {
      process::reap_children([&](int pid, const Exit& exit) {
        if (pid == supervisor) result = exit;
      });
    } else if (signal > 0 && signal < SIGRTMIN && !is_echo_of_grid_engine(signal, last_passed)) {
      if (signal != SIGCONT) swallow_echo(signal);
      io::pass_to_supervisor(supervisor, signal,
                             info.si_code == SI_KERNEL ? SignalRoute::terminal : SignalRoute::front,
                             info.si_pid);
    }
  }
  return *result;
}

}  // namespace

std::optional<int> fork_supervisor(FrontOptions options) {
  fill_closed_streams();
  const sigset_t& handled = io::block_launcher_signals();
  restore_default_actions();
  prctl(PR_SET_CHILD_SUBREAPER, options.adopts_orphans ? 1 : 0);
  // A script may have started these before it ran `exec upmi`. The front adopts their orphans too.
  const bool has_bystanders = !process::list_children().empty();
  io::Pipe typed =
      options.relays_terminal && isatty(STDIN_FILENO) != 0 ? io::Pipe::open() : io::Pipe{};

  const int front = getpid();
  const int supervisor = check(fork(), "start the supervisor");
  if (supervisor == 0) {
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, options.adopts_orphans ? 1 : 0);
    io::watch_front(front);
    if (typed.reader) dup2(typed.reader.get(), STDIN_FILENO);
    return std::nullopt;
  }

  typed.reader.reset();
  if (typed.writer) std::thread(copy_terminal, std::move(typed.writer)).detach();
  const Exit exit = wait_for(supervisor, handled, options.watchdog);
  if (exit.status() != 0) {
    process::kill_descendants([&](int pid) { return has_bystanders && getsid(pid) != supervisor; });
  }
  if (exit.signal != 0) {
    pmix::remove_leftovers();
    write_all(STDERR_FILENO, concat("upmi: the supervisor on ", printable(host_name()), ' ',
                                    describe(exit), "; killed its ranks\n"));
  }
  return exit.status();
}

bool signals_whole_job(int sender) {
  if (sender <= 0) return false;
  // Grid Engine's signal kills the starter of a task, so the shepherd is no longer an ancestor.
  if (read_proc(concat(sender, "/comm")) == "sge_shepherd\n") return true;
  return process::descends_from(getppid(), sender) && !process::is_shell(sender);
}

}  // namespace upmi::launch
