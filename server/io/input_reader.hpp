// Reads the root's standard input a piece at a time, for ranks that cannot inherit it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "server/io/worker.hpp"

namespace upmi::io {

// A worker does the reading, since the descriptor is inherited and has to stay blocking.
class InputReader {
 public:
  // The piece is empty at the end of the input. The first comes unasked.
  InputReader(Loop& loop, std::function<void(std::string)> on_piece);

  // Some rank has taken that many pieces. If those are all so far, the next one is read.
  void note_taken(std::uint64_t pieces);

 private:
  std::function<void(std::string)> on_piece_;
  std::uint64_t pieces_asked_ = 0;
  Worker worker_;
};

}  // namespace upmi::io
