#include "plugins/torchrun/uplink.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <utility>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/base/waiting.hpp"

namespace upmi::plugins::torchrun {
namespace {

// torchrun shows this file's message in its report. It fails on a file that is half written.
void write_error_file(const std::string& path, std::string_view reason) {
  std::string escaped;
  for (const char letter : reason) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
  }
  const std::string json = concat(R"({"message": {"message": ")", escaped,
                                  R"(", "extraInfo": {"timestamp": ")", time(nullptr), "\"}}}");
  const std::string draft = path + ".upmi";
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) return;
  // Unlike a rename, this keeps an error that the program has recorded.
  [[maybe_unused]] const bool is_written =
      write_all(file.get(), json) == 0 && link(draft.c_str(), path.c_str()) == 0;
  unlink(draft.c_str());
}

}  // namespace

Uplink::Uplink(Socket socket)
    : socket_(std::move(socket)),
      error_file_(trusted_variable("TORCHELASTIC_ERROR_FILE").value_or("")) {
  task_.emplace([this] {
    upmi_error error{};
    guarded(&error, [this] { read_messages(); });
    leave();
    deliver({Message::Kind::failure, error.text});
  });
}

void Uplink::enter_barrier(std::string_view puts, upmi_deadline deadline) {
  send(Message::Kind::barrier, puts, deadline);
}

std::string Uplink::await_barrier(upmi_deadline deadline) {
  std::unique_lock lock(mutex_);
  const std::chrono::steady_clock::time_point limit{std::chrono::nanoseconds(deadline)};
  if (!delivered_.wait_until(lock, limit, [&] { return !inbox_.empty(); })) throw_timed_out();
  if (inbox_.front().kind != Message::Kind::barrier) {
    throw Failure(UPMI_ELAUNCHER, inbox_.front().body);
  }
  std::string puts = std::move(inbox_.front().body);
  inbox_.pop_front();
  return puts;
}

void Uplink::abort(int status, std::string_view reason) {
  is_aborting_ = true;
  if (!error_file_.empty()) write_error_file(error_file_, reason);
  send(Message::Kind::abort, concat(status, ' ', reason), UPMI_NO_DEADLINE);
  task_->await_end();
}

// Ends only by an exception, or with the process.
void Uplink::read_messages() {
  do {
    while (auto message = take_message(socket_)) {
      if (message->kind == Message::Kind::abort) obey_abort(message->body);
      deliver(std::move(*message));
    }
    await_ready(socket_.fd(), POLLIN, UPMI_NO_DEADLINE);
  } while (socket_.receive());
  throw Failure(UPMI_ELAUNCHER,
                "rank 0 has left the job: it has finalized, exited or died; see its output");
}

void Uplink::obey_abort(std::string_view body) const {
  const int status = parse_number<int>(take_until(body, ' ')).value_or(1);
  guarded(nullptr, [&] {
    if (is_aborting_) return;
    // Every host's torchrun then reports the real cause, whichever worker it blames.
    if (!error_file_.empty()) {
      write_error_file(error_file_, body);
    } else if (is_ready(STDERR_FILENO, POLLOUT, 0)) {
      write_all(STDERR_FILENO, concat("upmi: ending this rank, since ", body, '\n'));
    }
  });
  _exit(status);
}

void Uplink::deliver(Message message) {
  const std::lock_guard lock(mutex_);
  inbox_.push_back(std::move(message));
  delivered_.notify_one();
}

void Uplink::send(Message::Kind kind, std::string_view body, upmi_deadline deadline) {
  const std::string bytes = encode(kind, body);
  const std::lock_guard lock(sending_);
  try {
    socket_.send(bytes, deadline);
  } catch (const ConnectionLost&) {
    leave();  // The reading thread delivers the reason.
  } catch (...) {
    leave();  // The hub would take the next message for the rest of this one.
    throw;
  }
}

}  // namespace upmi::plugins::torchrun
