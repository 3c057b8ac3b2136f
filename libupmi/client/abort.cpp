#include "libupmi/client/abort.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "libupmi/base/system.hpp"
#include "plugins/common/table.hpp"
#include "plugins/common/waiting.hpp"

namespace upmi::client {
namespace {

using namespace std::chrono_literals;

// For a launcher that does not answer, or a library whose abort hangs.
constexpr auto patience = 5s;
// For a stalled reader of the output, which must not hold the abort back for long.
constexpr auto output_patience = 250ms;

bool has_room(int fd) {
  pollfd watched{fd, POLLOUT, 0};
  return poll(&watched, 1, output_patience.count()) > 0;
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

// Another thread may hold the stream for ever.
void flush(std::FILE* stream) {
  if (ftrylockfile(stream) != 0) return;
  if (has_room(fileno(stream))) static_cast<void>(std::fflush(stream));
  funlockfile(stream);
}

void print_message(int rank, int code, const std::string& message) {
  const std::string line =
      concat("upmi: ", rank < 0 ? "a process" : concat("rank ", rank), " on ", host_name(),
             " aborted with code ", code, message.empty() ? "" : ": ", message, '\n');
  if (has_room(STDERR_FILENO)) write_all(STDERR_FILENO, line);
}

}  // namespace

void abort_job(Backend* backend, int rank, int code, const char* message) noexcept {
  const int status = plugins::exit_status(code);
  const plugins::Uncancellable uncancellable;
  const plugins::SigpipeShield shield;
  // Each step is guarded by itself: being out of threads or memory must not stop the next.
  plugins::guarded(nullptr, [&] {
    plugins::run_detached([status] {
      std::this_thread::sleep_for(patience);
      _exit(status);
    });
  });
  std::string text;
  plugins::guarded(nullptr, [&] { text = printable(message != nullptr ? message : ""); });
  const auto print = [&] { plugins::guarded(nullptr, [&] { print_message(rank, code, text); }); };

  flush(stdout);
  flush(stderr);
  if (backend == nullptr) {
    print();
  } else if (backend->job().prints_abort) {
    if (!backend->abort(code, text.c_str())) print();
  } else {
    print();
    await_reader(STDOUT_FILENO);
    await_reader(STDERR_FILENO);
    backend->abort(code, text.c_str());
  }
  // Exit handlers could wait for the very peers that are being killed.
  _exit(status);
}

}  // namespace upmi::client
