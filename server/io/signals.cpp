#include "server/io/signals.hpp"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <exception>
#include <span>

#include "server/job/verdict.hpp"

namespace upmi::io {
namespace {

int envelope_signal() { return SIGRTMIN; }
int front_lost_signal() { return SIGRTMIN + 1; }

// An envelope holds the signal in its low byte, the route in the next, and then a flag.
constexpr int route_shift = 8;
constexpr int shutdown_flag = 1 << 16;
int signal_in(int envelope) { return envelope & 0xff; }
SignalRoute route_in(int envelope) {
  return static_cast<SignalRoute>(envelope >> route_shift & 0xff);
}

bool begins_shutdown(int signal, int sender) { return signal == SIGTERM && sender == 1; }

bool is_ignored(int signal) {
  struct sigaction action {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void exit_if_terminating(int signal, siginfo_t* info, void* /*context*/) {
  if (signal == envelope_signal()) signal = signal_in(info->si_value.sival_int);
  if (signal == front_lost_signal()) _exit(1);
  if (is_terminating(signal)) _exit(signal_status_base + signal);
}

void set_action(const sigset_t& signals, const struct sigaction& action) {
  for (int signal = 1; signal <= front_lost_signal(); ++signal) {
    if (sigismember(&signals, signal) == 1) sigaction(signal, &action, nullptr);
  }
}

void dispatch(const signalfd_siginfo& info, const Signals::Handlers& handlers) {
  const int signal = static_cast<int>(info.ssi_signo);
  if (signal == SIGCHLD) {
    handlers.child_exited();
  } else if (signal == front_lost_signal()) {
    handlers.front_lost();
  } else if (signal == envelope_signal() && info.ssi_code == SI_QUEUE) {
    if ((info.ssi_int & shutdown_flag) != 0) handlers.shutting_down();
    handlers.signalled(signal_in(info.ssi_int), route_in(info.ssi_int));
  } else if (signal != envelope_signal() && info.ssi_code <= SI_USER) {
    // What the kernel itself sends, such as SIGXCPU, is about this process and not the job.
    if (begins_shutdown(signal, static_cast<int>(info.ssi_pid))) handlers.shutting_down();
    const bool is_for_all = handlers.manages_job(static_cast<int>(info.ssi_pid));
    handlers.signalled(signal, is_for_all ? SignalRoute::every_process : SignalRoute::supervisor);
  }
}

}  // namespace

const sigset_t& block_launcher_signals() {
  static const sigset_t handled = [] {
    sigset_t set;
    sigemptyset(&set);
    for (const int signal :
         {SIGTERM, SIGQUIT, SIGTSTP, SIGCONT, SIGCHLD, envelope_signal(), front_lost_signal()}) {
      sigaddset(&set, signal);
    }
    for (const int signal : warning_signals) sigaddset(&set, signal);
    // The others are to fail the call that causes them, or to be ignored.
    sigset_t blocked = set;
    for (const int signal : {SIGPIPE, SIGXFSZ, SIGTTIN, SIGTTOU, SIGINT, SIGHUP}) {
      sigaddset(&blocked, signal);
    }
    for (const int signal : {SIGINT, SIGHUP}) {
      if (!is_ignored(signal)) sigaddset(&set, signal);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    return set;
  }();
  return handled;
}

void pass_to_supervisor(int pid, int signal, SignalRoute route, int sender) {
  const int flag = begins_shutdown(signal, sender) ? shutdown_flag : 0;
  sigqueue(pid, envelope_signal(),
           {.sival_int = flag | static_cast<int>(route) << route_shift | signal});
}

void watch_front(int front_pid) {
  prctl(PR_SET_PDEATHSIG, front_lost_signal());
  if (getppid() != front_pid) _exit(1);
}

Signals::Signals(Loop& loop, Handlers handlers)
    : handlers_(std::move(handlers)),
      fd_(check(signalfd(-1, &block_launcher_signals(), SFD_CLOEXEC), "watch for signals")),
      poll_(loop, fd_.get(), [this] { read(); }) {}

// A signal that has been read is no longer pending, and the process may outlive a handler's
// exception. So every signal is handled before the first exception is passed on.
void Signals::read() {
  signalfd_siginfo infos[8];
  const ssize_t size = ::read(fd_.get(), infos, sizeof infos);
  std::exception_ptr failure;
  for (const auto& info : std::span(infos, size > 0 ? size / sizeof infos[0] : 0)) {
    try {
      dispatch(info, handlers_);
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

Interruptible::Interruptible() : signals_(block_launcher_signals()) {
  for (const int signal : {SIGTSTP, SIGCONT, SIGCHLD}) sigdelset(&signals_, signal);
  for (const int signal : warning_signals) sigdelset(&signals_, signal);
  struct sigaction action {};
  action.sa_sigaction = exit_if_terminating;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  set_action(signals_, action);
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
}

// The handler stays, for any thread that a PMI library has started meanwhile.
Interruptible::~Interruptible() { pthread_sigmask(SIG_BLOCK, &signals_, nullptr); }

}  // namespace upmi::io
