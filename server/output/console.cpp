#include "server/output/console.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "libupmi/base/text.hpp"

namespace upmi::output {
namespace {

constexpr std::size_t high_water = std::size_t{512} << 10;
// A reader that takes less than one write within our patience has stalled.
constexpr std::size_t largest_write = std::size_t{64} << 10;
constexpr std::chrono::seconds patience{2};

}  // namespace

// Its thread shares ownership, since a write that is blocked cannot be called back.
class Console::Writer : public std::enable_shared_from_this<Writer> {
 public:
  Writer(int fd, std::shared_ptr<const Descriptor> button) : fd_(fd), button_(std::move(button)) {}

  void write(std::string_view bytes) {
    if (bytes.empty()) return;
    {
      const std::lock_guard lock(mutex_);
      if (closed_) return;
      if (queued_.empty() && !busy_) bytes.remove_prefix(write_without_waiting(bytes));
      if (bytes.empty()) return;
      queued_ += bytes;
    }
    if (start_thread()) {
      changed_.notify_one();
    } else {
      write_queued();
    }
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

  bool full() { return holds_more_than(high_water, false); }
  bool flushed() { return !holds_more_than(0, true); }
  OpenLine& line() { return line_; }
  int error() const { return error_; }
  std::uint64_t progress() const { return progress_; }

 private:
  // Saves a copy and a switch where the kernel offers it. Errors are left for the thread to find.
  std::size_t write_without_waiting(std::string_view bytes) {
    if (!can_write_at_once_) return 0;
    const iovec data{const_cast<char*>(bytes.data()), bytes.size()};
    const ssize_t written = pwritev2(fd_, &data, 1, -1, RWF_NOWAIT);
    if (written < 0) can_write_at_once_ = errno == EAGAIN;
    if (written > 0) ++progress_;
    return written > 0 ? written : 0;
  }

  // If it does, the doorbell rings once that may have changed.
  bool holds_more_than(std::size_t size, bool count_write) {
    const std::lock_guard lock(mutex_);
    const bool holds = !closed_ && (queued_.size() > size || (count_write && busy_));
    awaited_ |= holds;
    return holds;
  }

  // Out of processes, the verdict that says so has to be written without one.
  bool start_thread() {
    try {
      if (!has_thread_) std::thread([self = shared_from_this()] { self->run(); }).detach();
      has_thread_ = true;
    } catch (const std::system_error&) {
      has_thread_ = false;
    }
    return has_thread_;
  }

  void run() {
    std::unique_lock lock(mutex_);
    while (!closed_) {
      changed_.wait(lock, [&] { return closed_ || !queued_.empty(); });
      lock.unlock();
      write_queued();
      lock.lock();
    }
  }

  void write_queued() {
    std::unique_lock lock(mutex_);
    writing_.clear();
    writing_.swap(queued_);
    busy_ = true;
    ring_if_awaited();
    lock.unlock();
    int error = 0;
    for (std::size_t done = 0; done < writing_.size() && error == 0; done += largest_write) {
      error = write_all(fd_, std::string_view(writing_).substr(done, largest_write));
      ++progress_;
    }
    lock.lock();
    busy_ = false;
    if (error != 0) {
      error_ = error;
      closed_ = true;
      awaited_ = true;  // The loop has to learn of the loss, whether or not it asked.
    }
    ring_if_awaited();
  }

  void ring_if_awaited() {
    if (awaited_) io::Doorbell::ring(*button_);
    awaited_ = false;
  }

  int fd_;
  std::shared_ptr<const Descriptor> button_;
  bool has_thread_ = false;
  bool can_write_at_once_ = true;
  OpenLine line_{isatty(fd_) != 0};
  std::atomic<int> error_ = 0;
  std::atomic<std::uint64_t> progress_ = 0;
  std::string writing_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string queued_;
  bool busy_ = false;
  bool awaited_ = false;
  bool closed_ = false;
};

Console::Console(io::Loop& loop, std::function<void()> on_change)
    : on_change_(std::move(on_change)),
      doorbell_(loop, on_change_),
      patience_(loop, [this] { check_progress(); }) {
  writers_[0] = std::make_shared<Writer>(STDOUT_FILENO, doorbell_.button());
  writers_[1] = same_file(STDOUT_FILENO, STDERR_FILENO)
                    ? writers_[0]
                    : std::make_shared<Writer>(STDERR_FILENO, doorbell_.button());
}

Console::~Console() {
  for (const auto& writer : writers_) writer->close();
}

void Console::write(Stream stream, Author author, std::string_view bytes) {
  Writer& writer = *writers_[index_of(stream)];
  writer.write(writer.line().separator_for(author, bytes));
  writer.write(bytes);
}

bool Console::full(Stream stream) const { return writers_[index_of(stream)]->full(); }

void Console::say(std::string_view text) {
  write(Stream::err, Author::upmi(), concat("upmi: ", text, '\n'));
}

bool Console::flushed(Stream stream) const { return writers_[index_of(stream)]->flushed(); }

std::optional<Cause> Console::loss() const {
  for (const Stream stream : streams) {
    const int error = writers_[index_of(stream)]->error();
    if (error == 0) continue;
    const std::string text =
        SystemError(stream == Stream::out ? "write standard output" : "write standard error", error)
            .what();
    if (error == EPIPE) return Cause{CauseKind::output_closed, signal_status_base + SIGPIPE, text};
    return Cause{CauseKind::launcher_failed, 1, text};
  }
  return gave_up_ ? impatience_ : std::nullopt;
}

void Console::limit_patience(Cause why) {
  if (impatience_) return;
  impatience_ = std::move(why);
  watch_progress();
}

void Console::watch_progress() {
  for (std::size_t i = 0; i < writers_.size(); ++i) {
    // A writer with nothing to do has not begun to stall.
    progress_[i] = writers_[i]->progress() - (writers_[i]->flushed() ? 1 : 0);
  }
  patience_.start(patience);
}

void Console::check_progress() {
  for (std::size_t i = 0; i < writers_.size(); ++i) {
    if (writers_[i]->progress() != progress_[i] || writers_[i]->flushed()) continue;
    writers_[i]->close();
    gave_up_ = true;
  }
  watch_progress();
  on_change_();
}

}  // namespace upmi::output
