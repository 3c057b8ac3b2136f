// Reads the root's standard input a piece at a time, for a rank on another host.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/io/loop.hpp"

namespace upmi::io {

// A thread does the reading, since the descriptor is inherited and has to stay blocking.
class InputReader {
 public:
  // The piece is empty at the end of the input. The first comes unasked.
  InputReader(Loop& loop, std::function<void(std::string)> on_piece);

  void read_next();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  Doorbell doorbell_;
};

}  // namespace upmi::io
