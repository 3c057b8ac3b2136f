// The root's standard input, which every attempt at a job gets from its beginning.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/io/worker.hpp"

namespace upmi::io {

// Whether standard input can be read again by seeking, as a file can and a pipe cannot.
bool input_is_seekable();

// Reads the input a piece at a time, for ranks that cannot inherit it. A worker does the reading,
// since the descriptor is inherited and has to stay blocking. Used on the loop's thread.
class InputReader {
 public:
  // Of an input that cannot seek, this much is kept for later attempts.
  static constexpr std::size_t most_kept = std::size_t{64} << 20;

  // `repeats` says whether there may be more than one attempt.
  InputReader(Loop& loop, bool repeats);

  // Call before each attempt, also if a rank inherits the input.
  void rewind();
  // The piece is empty at the end of the input. The first comes unasked.
  void begin(std::function<void(std::string)> on_piece);
  // Some rank has taken that many pieces. If those are all so far, the next one is read.
  void note_taken(std::uint64_t pieces);
  // The attempt is over, and gets no further piece.
  void end() { on_piece_ = nullptr; }

  bool can_repeat() const { return kept_size_ <= most_kept; }

 private:
  void deliver_next();
  void take(std::string piece);

  std::optional<off_t> start_;  // Set if the input repeats by seeking.
  off_t offset_ = 0;            // Of the next piece of such an input.
  bool keeps_pieces_;           // The input repeats, and cannot seek.
  std::vector<std::string> kept_;
  std::size_t kept_size_ = 0;

  std::function<void(std::string)> on_piece_;
  std::uint64_t pieces_asked_ = 0;  // By this attempt.
  std::uint64_t pieces_given_ = 0;
  bool is_reading_ = false;
  Worker worker_;
};

}  // namespace upmi::io
