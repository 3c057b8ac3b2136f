#include "libupmi/client/abort.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/waiting.hpp"
#include "libupmi/client/selection.hpp"
#include "plugins/common/table.hpp"

namespace upmi::client {
namespace {

using namespace std::chrono_literals;

// For a launcher that does not answer, or a library whose abort hangs.
constexpr auto patience = 5s;
// For the init that an abort without a client needs.
constexpr auto init_patience = 3s;
// For a stalled reader of the output, which must not hold the abort back for long.
constexpr auto output_patience = 250ms;
// For a write that has room, and so waits only for a CPU.
constexpr auto busy_host_patience = 2s;

// An ID, since a forked child inherits this and not the thread that aborts.
std::atomic<pid_t> aborting_process{0};
// A launcher's library may abort by calling exit, whose handlers may finalize.
std::atomic<std::thread::id> aborting_thread;

bool is_overtaking_abort() {
  return aborting_process == getpid() && aborting_thread != std::this_thread::get_id();
}

bool has_room(int fd, std::chrono::milliseconds within) {
  pollfd watched{fd, POLLOUT, 0};
  return poll(&watched, 1, static_cast<int>(within.count())) > 0;
}

// Hydra and Slurm drop what they have not read when the abort arrives.
void await_reader(int fd) {
  struct stat file {};
  if (fstat(fd, &file) < 0 || !S_ISFIFO(file.st_mode)) return;
  for (auto waited = 0ms; waited < output_patience; waited += 1ms) {
    int unread = 0;
    if (ioctl(fd, FIONREAD, &unread) < 0 || unread == 0) return;
    std::this_thread::sleep_for(1ms);
  }
}

// A write can block however much room there was, so it gets a thread that can be left behind.
upmi_status briefly(const std::function<void()>& write,
                    std::chrono::milliseconds limit = output_patience) {
  return guarded(nullptr, [&] { call_foreign(deadline_after(limit), write); });
}

void print_message(int rank, int code, const std::string& message) {
  const std::string line =
      concat("upmi: ", rank < 0 ? "a process" : concat("rank ", rank), " on ", host_name(),
             " aborted with code ", code, message.empty() ? "" : ": ", message, '\n');
  const bool fits = line.size() <= PIPE_BUF && has_room(STDERR_FILENO, 0ms);
  const auto write = [line] { write_all(STDERR_FILENO, line); };
  const bool has_no_thread =
      briefly(write, fits ? busy_host_patience : output_patience) == UPMI_ESYSTEM;
  if (has_no_thread && has_room(STDERR_FILENO, output_patience)) {
    write_all(STDERR_FILENO, std::string_view(line).substr(0, PIPE_BUF));
  }
}

// A launcher's library may print before it sends.
void discard_if_stalled(int fd) {
  if (has_room(fd, 0ms)) return;
  const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  dup2(nowhere.get(), fd);
}

// Each step of an abort is guarded by itself: being out of threads or memory must not stop the
// next.
void start_watchdog(int code) {
  guarded(nullptr, [&] {
    run_detached([code] {
      std::this_thread::sleep_for(patience);
      _exit(plugins::exit_status(code));
    });
  });
}

// exit(3) runs each handler once, so every thread that calls it needs a handler of its own.
void hold_exit() {
  if (!is_overtaking_abort()) return;
  static_cast<void>(std::atexit(hold_exit));
  give_way_to_abort();
}

void begin_abort(int code) {
  aborting_thread = std::this_thread::get_id();
  aborting_process = getpid();
  start_watchdog(code);
  // A thread replaces the handler that it has taken, but others may get there before it has.
  constexpr int simultaneous_exits = 256;
  for (int count = 0; count < simultaneous_exits; ++count) {
    static_cast<void>(std::atexit(hold_exit));
    static_cast<void>(std::at_quick_exit(give_way_to_abort));
  }
}

[[noreturn]] void tell_and_exit(Backend* backend, int rank, int code, const char* message) {
  const SigpipeShield shield;
  std::string text;
  guarded(nullptr, [&] { text = printable(message != nullptr ? message : ""); });
  const auto print = [&] { guarded(nullptr, [&] { print_message(rank, code, text); }); };

  briefly([] { static_cast<void>(std::fflush(stdout)); });
  briefly([] { static_cast<void>(std::fflush(stderr)); });
  if (backend == nullptr) {
    print();
  } else if (backend->job().prints_abort) {
    if (!backend->abort(code, text.c_str())) print();
  } else {
    print();
    for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
      await_reader(fd);
      discard_if_stalled(fd);
    }
    backend->abort(code, text.c_str());
  }
  // Exit handlers could wait for the very peers that are being killed.
  _exit(plugins::exit_status(code));
}

}  // namespace

void give_way_to_abort() noexcept {
  if (!is_overtaking_abort()) return;
  const Uncancellable uncancellable;
  while (true) pause();
}

void abort_job(Backend* backend, int rank, int code, const char* message) noexcept {
  const Uncancellable uncancellable;
  begin_abort(code);
  tell_and_exit(backend, rank, code, message);
}

void join_and_abort(const upmi_plugin& simple, int code, const char* message) noexcept {
  const Uncancellable uncancellable;
  begin_abort(code);
  rule_out_mpi();  // A relay would need a thread, and the lack of one may be why init failed.
  const upmi_deadline deadline = deadline_after(init_patience);
  Trace silent;
  std::unique_ptr<Backend> backend;
  const auto join = [&](std::string_view methods) {
    return guarded(nullptr, [&] { backend = select_backend(methods, simple, silent, deadline); });
  };
  // The list may be why init failed. But a method that it leaves out on purpose stays out.
  const std::string_view methods = trim(trusted_variable("UPMI_METHODS").value_or(""));
  const upmi_status status = join(methods);
  const bool names_methods = !methods.empty() && !methods.starts_with('^');
  if (status == UPMI_EINVAL || (status == UPMI_ENOMETHOD && names_methods)) join("");
  tell_and_exit(backend.get(), backend ? backend->job().rank : -1, code, message);
}

}  // namespace upmi::client
