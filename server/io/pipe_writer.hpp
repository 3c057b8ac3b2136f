// Writes to a pipe of our own without ever blocking the loop.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "server/io/loop.hpp"

namespace upmi::io {

class PipeWriter {
 public:
  // `on_taken` is called whenever the reader's pipe has taken all that was written.
  PipeWriter(
      Loop& loop, Descriptor pipe, std::function<void()> on_taken = [] {});

  // If the reader is gone, the bytes are dropped.
  void write(std::string_view bytes);
  // Drops what has not been taken.
  void close();

 private:
  void flush();

  Descriptor pipe_;
  std::function<void()> on_taken_;
  std::optional<Poll> writable_;
  std::string waiting_;
};

}  // namespace upmi::io
