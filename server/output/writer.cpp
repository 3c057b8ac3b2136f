#include "server/output/writer.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>

#include "server/io/loop.hpp"

namespace upmi::output {
namespace {

constexpr std::size_t high_water = std::size_t{512} << 10;
// A reader that takes less than one write within our patience has stalled.
constexpr std::size_t largest_write = std::size_t{64} << 10;

}  // namespace

// What the loop and the thread share.
struct Writer::Queue {
  struct Piece {
    std::shared_ptr<OutputFile> file;
    Author author;
    std::size_t size = 0;
  };
  // The pieces' bytes follow each other in one string, which is used again.
  struct Batch {
    std::vector<Piece> pieces;
    std::string bytes;
  };

  std::shared_ptr<const Descriptor> button;
  std::atomic<std::uint64_t> progress = 0;
  bool can_write_at_once = true;  // Only for the loop.
  Batch writing;                  // Only for the thread.

  std::mutex mutex;
  std::condition_variable changed;
  Batch queued;
  std::vector<Refusal> refusals;
  std::string current_file;
  bool is_busy = false;
  bool is_awaited = false;
  std::atomic<bool> is_closed = false;

  // Saves a copy and a switch where the kernel offers it. Errors are left for the thread to find.
  std::size_t write_without_waiting(const OutputFile& file, std::string_view bytes) {
    if (!can_write_at_once || file.is_for_one_rank || is_busy || !queued.pieces.empty()) return 0;
    const iovec data{const_cast<char*>(bytes.data()), bytes.size()};
    const ssize_t written = pwritev2(file.fd, &data, 1, -1, RWF_NOWAIT);
    if (written < 0) can_write_at_once = errno == EAGAIN;
    if (written > 0) ++progress;
    return written > 0 ? written : 0;
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return is_closed || !queued.pieces.empty(); });
      if (is_closed) return;
      write_queued(lock);
    }
  }

  void write_queued(std::unique_lock<std::mutex>& lock) {
    std::swap(writing, queued);
    is_busy = true;
    ring_if_awaited();
    std::string_view rest = writing.bytes;
    for (Piece& piece : writing.pieces) {
      current_file = piece.file->name;
      lock.unlock();
      write_piece(std::move(piece.file), piece.author, rest.substr(0, piece.size));
      rest.remove_prefix(piece.size);
      lock.lock();
    }
    writing.pieces.clear();
    writing.bytes.clear();
    is_busy = false;
    ring_if_awaited();
  }

  // Takes `file` over, so that closing it happens outside the lock.
  void write_piece(std::shared_ptr<OutputFile> file, Author author, std::string_view bytes) {
    int error = file->error;
    while (!bytes.empty() && error == 0 && !is_closed) {
      const std::size_t last =
          file->is_for_one_rank ? bytes.find('\n', largest_write - 1) : largest_write - 1;
      const std::size_t size = std::min(last, bytes.size() - 1) + 1;
      error = write_all(file->fd, bytes.substr(0, size));
      if (error == 0) bytes.remove_prefix(size);
      ++progress;
    }
    if (error == 0 || bytes.empty() || author == Author::upmi()) return;
    file->error = error;
    const std::lock_guard lock(mutex);
    refusals.push_back({std::move(file), author, std::string(bytes)});
    io::Doorbell::ring(*button);
  }

  void ring_if_awaited() {
    if (std::exchange(is_awaited, false)) io::Doorbell::ring(*button);
  }
};

Writer::Writer(std::shared_ptr<const Descriptor> button) : queue_(std::make_shared<Queue>()) {
  queue_->button = std::move(button);
}

Writer::~Writer() {
  if (!thread_.joinable()) return;
  give_up();
  std::unique_lock lock(queue_->mutex);
  const bool may_be_stuck = queue_->is_busy;
  lock.unlock();
  may_be_stuck ? thread_.detach() : thread_.join();
}

void Writer::write(const std::shared_ptr<OutputFile>& file, Author author, std::string_view bytes) {
  if (bytes.empty() || queue_->is_closed) return;
  {
    const std::lock_guard lock(queue_->mutex);
    bytes.remove_prefix(queue_->write_without_waiting(*file, bytes));
    if (bytes.empty()) return;
    std::vector<Queue::Piece>& pieces = queue_->queued.pieces;
    if (pieces.empty() || pieces.back().file != file || pieces.back().author != author)
      pieces.push_back({file, author});
    pieces.back().size += bytes.size();
    queue_->queued.bytes += bytes;
  }
  wake();
}

void Writer::release(std::shared_ptr<OutputFile> file) {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->queued.pieces.push_back({std::move(file)});
  }
  wake();
}

void Writer::wake() try {
  if (!thread_.joinable()) thread_ = std::thread([queue = queue_] { queue->serve(); });
  queue_->changed.notify_one();
} catch (const std::system_error&) {
  // Out of processes, the verdict that says so has to be written without a thread.
  std::unique_lock lock(queue_->mutex);
  queue_->write_queued(lock);
}

void Writer::give_up() {
  const std::lock_guard lock(queue_->mutex);
  queue_->is_closed = true;
  queue_->changed.notify_one();
}

bool Writer::full() const {
  const std::lock_guard lock(queue_->mutex);
  const bool is_full = !queue_->is_closed && queue_->queued.bytes.size() > high_water;
  queue_->is_awaited |= is_full;
  return is_full;
}

bool Writer::flushed() const {
  const std::lock_guard lock(queue_->mutex);
  const bool has_work = !queue_->is_closed && (queue_->is_busy || !queue_->queued.pieces.empty());
  queue_->is_awaited |= has_work;
  return !has_work && queue_->refusals.empty();
}

std::vector<Writer::Refusal> Writer::take_refusals() {
  const std::lock_guard lock(queue_->mutex);
  return std::exchange(queue_->refusals, {});
}

bool Writer::has_stalled() {
  // A writer with nothing to do has not begun to stall.
  const std::uint64_t progress = flushed() ? UINT64_MAX : queue_->progress.load();
  return std::exchange(progress_seen_, progress) == progress && progress != UINT64_MAX;
}

std::string Writer::current_file() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->current_file;
}

}  // namespace upmi::output
