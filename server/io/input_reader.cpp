#include "server/io/input_reader.hpp"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace upmi::io {
namespace {

// With an offset, a read that an earlier attempt has asked for does not disturb the next attempt.
std::string read_piece(std::optional<off_t> offset) {
  std::string piece(std::size_t{256} << 10, '\0');
  ssize_t size = 0;
  do {
    pollfd readable{STDIN_FILENO, POLLIN, 0};
    poll(&readable, 1, -1);
    size = offset ? pread(STDIN_FILENO, piece.data(), piece.size(), *offset)
                  : read(STDIN_FILENO, piece.data(), piece.size());
  } while (size < 0 && (errno == EINTR || errno == EAGAIN));
  piece.resize(size > 0 ? size : 0);
  return piece;
}

}  // namespace

bool input_is_seekable() { return lseek(STDIN_FILENO, 0, SEEK_CUR) >= 0; }

InputReader::InputReader(Loop& loop, bool repeats)
    : keeps_pieces_(repeats && !input_is_seekable()), worker_(loop) {
  if (repeats && !keeps_pieces_) start_ = lseek(STDIN_FILENO, 0, SEEK_CUR);
}

void InputReader::rewind() {
  pieces_asked_ = pieces_given_ = 0;
  if (start_) offset_ = lseek(STDIN_FILENO, *start_, SEEK_SET);
}

void InputReader::begin(std::function<void(std::string)> on_piece) {
  on_piece_ = std::move(on_piece);
  note_taken(0);
}

void InputReader::note_taken(std::uint64_t pieces) {
  if (pieces != pieces_asked_) return;
  ++pieces_asked_;
  deliver_next();
}

void InputReader::deliver_next() {
  if (!on_piece_ || pieces_given_ == pieces_asked_) return;
  if (pieces_given_ < kept_.size()) return on_piece_(kept_[pieces_given_++]);
  if (std::exchange(is_reading_, true)) return;
  const std::optional<off_t> offset = start_ ? std::optional(offset_) : std::nullopt;
  worker_.run([offset] { return read_piece(offset); },
              [this, offset](std::future<std::string> piece) {
                is_reading_ = false;
                if (!offset || offset == offset_) take(piece.get());
                deliver_next();
              });
}

// The attempt that asked for the piece may be over.
void InputReader::take(std::string piece) {
  const bool is_awaited = on_piece_ && pieces_given_ < pieces_asked_ &&
                          (!keeps_pieces_ || pieces_given_ == kept_.size());
  if (keeps_pieces_) {
    kept_size_ += piece.size();
    kept_.push_back(piece);
    // An attempt that has yet to catch up still needs the pieces.
    keeps_pieces_ = can_repeat() || !is_awaited;
    if (!keeps_pieces_) kept_ = {};
  }
  if (!is_awaited) return;
  ++pieces_given_;
  offset_ += std::ssize(piece);
  on_piece_(std::move(piece));
}

}  // namespace upmi::io
