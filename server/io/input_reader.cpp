#include "server/io/input_reader.hpp"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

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

InputReader::InputReader(Loop& loop, std::function<void(std::string)> on_piece)
    : on_piece_(std::move(on_piece)), worker_(loop) {
  note_taken(0);
}

void InputReader::note_taken(std::uint64_t pieces) {
  if (pieces != pieces_asked_) return;
  ++pieces_asked_;
  worker_.run(read_piece, [this](std::future<std::string> piece) { on_piece_(piece.get()); });
}

}  // namespace upmi::io
