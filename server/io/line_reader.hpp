// Reads lines from a pipe that is ours alone.
#pragma once

#include <unistd.h>

#include <functional>
#include <string>

#include "libupmi/base/text.hpp"
#include "server/io/loop.hpp"

namespace upmi::io {

class LineReader {
 public:
  LineReader(Loop& loop, Descriptor pipe, std::function<void(std::string_view)> on_line)
      : pipe_(std::move(pipe)),
        on_line_(std::move(on_line)),
        poll_(loop, pipe_.get(), [this] { read_some(); }) {}

  // Reads what is there, up to what a pipe holds.
  void read_some() {
    constexpr std::size_t longest_line = std::size_t{64} << 10;
    char block[longest_line];
    const ssize_t size = ended_ ? 0 : read(pipe_.get(), block, sizeof block);
    if (size < 0 && errno == EAGAIN) return;
    ended_ = size <= 0;
    poll_.set_active(!ended_);
    std::string_view text(block, ended_ ? 0 : size);
    while (text.find('\n') != std::string_view::npos) {
      unfinished_ += take_until(text, '\n');
      finish_line();
    }
    unfinished_ += text;
    if (ended_ || unfinished_.size() > longest_line) finish_line();
  }

  // Passes on what has come since the last line feed.
  void finish_line() { on_line_(std::exchange(unfinished_, {})); }

  bool ended() const { return ended_; }
  std::string_view unfinished() const { return unfinished_; }

 private:
  Descriptor pipe_;
  std::function<void(std::string_view)> on_line_;
  Poll poll_;
  std::string unfinished_;
  bool ended_ = false;
};

}  // namespace upmi::io
