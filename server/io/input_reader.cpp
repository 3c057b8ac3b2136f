#include "server/io/input_reader.hpp"

#include <poll.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <thread>

namespace upmi::io {
namespace {

std::string read_piece() {
  std::string piece(std::size_t{256} << 10, '\0');
  ssize_t size = 0;
  do {
    pollfd readable{STDIN_FILENO, POLLIN, 0};
    poll(&readable, 1, -1);
    size = read(STDIN_FILENO, piece.data(), piece.size());
  } while (size < 0 && (errno == EINTR || errno == EAGAIN));
  piece.resize(size > 0 ? size : 0);
  return piece;
}

}  // namespace

// The thread keeps this alive: a read that is blocked cannot be called back.
struct InputReader::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  bool wanted = true;
  std::string piece;

  void run(const Descriptor& button) {
    for (bool more = true; more;) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return wanted; });
      wanted = false;
      lock.unlock();
      std::string next = read_piece();
      more = !next.empty();
      lock.lock();
      piece = std::move(next);
      Doorbell::ring(button);
    }
  }

  std::string take() {
    const std::lock_guard lock(mutex);
    return std::move(piece);
  }
};

InputReader::InputReader(Loop& loop, std::function<void(std::string)> on_piece)
    : shared_(std::make_shared<Shared>()),
      doorbell_(loop, [this, deliver = std::move(on_piece)] { deliver(shared_->take()); }) {
  std::thread([shared = shared_, button = doorbell_.button()] { shared->run(*button); }).detach();
}

void InputReader::note_taken(std::uint64_t pieces) {
  if (pieces != pieces_asked_) return;
  ++pieces_asked_;
  const std::lock_guard lock(shared_->mutex);
  shared_->wanted = true;
  shared_->changed.notify_one();
}

}  // namespace upmi::io
