#include "server/output/console.hpp"

#include <fcntl.h>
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
#include "server/output/pattern.hpp"

namespace upmi::output {
namespace {

constexpr std::size_t high_water = std::size_t{512} << 10;
// A reader that takes less than one write within our patience has stalled.
constexpr std::size_t largest_write = std::size_t{64} << 10;
constexpr Duration least_patience = std::chrono::seconds{2};

}  // namespace

// Its thread shares ownership, since a write that is blocked cannot be called back.
class Console::Writer : public std::enable_shared_from_this<Writer> {
 public:
  // It closes `file`, if that is the owner of `fd`.
  Writer(int fd, std::string name, std::shared_ptr<const Descriptor> button, Descriptor file = {})
      : fd_(fd), file_(std::move(file)), name_(std::move(name)), button_(std::move(button)) {}

  void write(std::string_view bytes, Author author) {
    if (bytes.empty()) return;
    {
      const std::lock_guard lock(mutex_);
      if (closed_) return;
      if (queued_.empty() && !busy_) bytes.remove_prefix(write_without_waiting(bytes));
      if (bytes.empty()) return;
      queued_ += bytes;
      queue_has_output_ |= author != Author::upmi();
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
  int fd() const { return fd_; }
  const std::string& name() const { return name_; }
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
    const bool has_output = std::exchange(queue_has_output_, false);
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
    if (error != 0 && has_output) {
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
  Descriptor file_;
  std::string name_;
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
  bool queue_has_output_ = false;  // And not only upmi's own words.
  bool busy_ = false;
  bool awaited_ = false;
  bool closed_ = false;
};

Console::Console(io::Loop& loop, std::function<void()> on_change, const OutputOptions& options)
    : on_change_(std::move(on_change)),
      doorbell_(loop, on_change_),
      patience_(loop, [this] { check_progress(); }) {
  const auto writer_for = [&](int fd, std::string name, Descriptor file) {
    for (const auto& earlier : writers_) {
      if (earlier && same_file(earlier->fd(), fd)) return earlier;
    }
    return std::make_shared<Writer>(fd, std::move(name), doorbell_.button(), std::move(file));
  };
  writers_[0] = writer_for(STDOUT_FILENO, "standard output", {});
  writers_[1] = writer_for(STDERR_FILENO, "standard error", {});
  for (const Stream stream : streams) {
    const std::string& pattern = stream == Stream::out ? options.out_file : options.err_file;
    std::shared_ptr<Writer>& writer = writers_[2 + index_of(stream)];
    const std::optional<std::string> path = file_of_whole_job(pattern);
    if (!path) {
      writer = writers_[index_of(stream)];
      continue;
    }
    Descriptor file = open_for_output(AT_FDCWD, *path, O_TRUNC);
    const int fd = file.get();
    if (!file) throw SystemError("create " + quote(*path));
    writer = writer_for(fd, quote(*path), std::move(file));
  }
}

Console::~Console() {
  for (const auto& writer : writers_) writer->close();
}

void Console::write(Stream stream, Author author, std::string_view bytes) {
  Writer& writer = author == Author::upmi() ? *writers_[index_of(stream)] : for_ranks(stream);
  writer.write(writer.line().separator_for(author, bytes), author);
  writer.write(bytes, author);
}

bool Console::full(Stream stream) const {
  return writers_[index_of(stream)]->full() || for_ranks(stream).full();
}

void Console::say(std::string_view text) {
  write(Stream::err, Author::upmi(), concat("upmi: ", text, '\n'));
}

bool Console::flushed(Stream stream) const {
  return writers_[index_of(stream)]->flushed() && for_ranks(stream).flushed();
}

std::optional<Cause> Console::loss() const {
  for (const auto& writer : writers_) {
    const int error = writer->error();
    if (error == 0) continue;
    const std::string text = SystemError("write " + writer->name(), error).what();
    if (error == EPIPE) return Cause{CauseKind::output_closed, signal_status_base + SIGPIPE, text};
    return Cause{CauseKind::launcher_failed, 1, text};
  }
  return gave_up_ ? impatience_ : std::nullopt;
}

void Console::limit_patience(Cause why, Duration limit) {
  limit = std::max(limit, least_patience);
  if (impatience_ && limit >= limit_) return;
  limit_ = limit;
  impatience_ = std::move(why);
  watch_progress();
}

void Console::watch_progress() {
  for (std::size_t i = 0; i < writers_.size(); ++i) {
    // A writer with nothing to do has not begun to stall.
    progress_[i] = writers_[i]->progress() - (writers_[i]->flushed() ? 1 : 0);
  }
  patience_.start(limit_);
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
