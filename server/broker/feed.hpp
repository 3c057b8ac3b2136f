// Writes to a pipe of our own without ever blocking the loop.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "server/launch/loop.hpp"

namespace upmi::broker {

class Feed {
 public:
  // `on_taken` is called whenever the reader's pipe has taken all that was written.
  Feed(
      launch::Loop& loop, Descriptor pipe, std::function<void()> on_taken = [] {});

  // If the reader is gone, the bytes are dropped.
  void write(std::string_view bytes);
  // Drops what has not been taken.
  void close();

 private:
  void flush();

  Descriptor pipe_;
  std::function<void()> on_taken_;
  std::optional<launch::Poll> writable_;
  std::string waiting_;
};

}  // namespace upmi::broker
