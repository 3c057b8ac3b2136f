// Writes to a pipe of our own without ever blocking the loop.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/io/loop.hpp"

namespace upmi::io {

// Owns the pipe, and the pieces that it has yet to take. Used on the loop's thread.
class PipeWriter {
 public:
  using Piece = std::shared_ptr<const std::string>;

  // `on_taken` gets the number of pieces that the pipe has taken so far.
  PipeWriter(
      Loop& loop, Descriptor pipe,
      std::function<void(std::uint64_t)> on_taken = [](std::uint64_t) {});

  // If the reader is gone, the piece is dropped. An empty piece closes the pipe, in its turn.
  void write(Piece piece);
  void write(std::string_view bytes) {
    if (!bytes.empty()) write(std::make_shared<const std::string>(bytes));
  }
  // Drops what has not been taken.
  void close();

 private:
  void flush();

  Descriptor pipe_;
  std::function<void(std::uint64_t)> on_taken_;
  std::optional<Poll> writable_;  // Empty once the pipe is closed.
  std::deque<Piece> waiting_;
  std::size_t offset_ = 0;  // In the first waiting piece.
  std::uint64_t taken_ = 0;
};

}  // namespace upmi::io
