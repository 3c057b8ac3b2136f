// Shows on the user's terminal what a slow launch is waiting for.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "server/io/loop.hpp"

namespace upmi::launch {

// Owns one line on standard error, which it draws again and again from 2 s after its construction,
// and erases in its destructor. It writes only to a terminal, only while the launcher is in the
// foreground, and never waits for the terminal. Used in the supervisor, on the loop's thread.
class ProgressLine {
 public:
  // Returns at most `width` ASCII characters, if it can. An empty text draws nothing.
  using Describe = std::function<std::string(std::size_t width)>;

  ProgressLine(io::Loop& loop, Describe describe);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  // Call before anything else is written to the terminal. The line comes back by itself.
  void erase();

 private:
  void draw();
  void replace_with(const std::string& text);

  Describe describe_;
  std::string shown_;
  io::Timer next_draw_;
};

}  // namespace upmi::launch
