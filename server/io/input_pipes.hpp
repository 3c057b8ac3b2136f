// Copies the job's standard input into one pipe for each rank of this host that reads it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "server/io/loop.hpp"

namespace upmi::io {

// The fastest reader sets the pace, so a rank that never reads holds up no other. What a slower
// rank has yet to read stays in memory, once for the whole host.
class InputPipes {
 public:
  // `on_taken` gets the number of pieces that one of the pipes has taken so far.
  InputPipes(Loop& loop, std::function<void(std::uint64_t)> on_taken)
      : loop_(loop), on_taken_(std::move(on_taken)) {}

  // Returns the rank's end of a new pipe. Call it before write().
  Descriptor add();
  // An empty piece is the end of the input.
  void write(std::string piece);

 private:
  struct Copy {
    Descriptor pipe;
    std::optional<Poll> writable;  // Empty once the pipe is closed.
    std::deque<std::shared_ptr<const std::string>> waiting;
    std::size_t offset = 0;  // In the first waiting piece.
    std::uint64_t taken = 0;
  };
  void flush(Copy& copy);

  Loop& loop_;
  std::function<void(std::uint64_t)> on_taken_;
  std::list<Copy> copies_;
};

}  // namespace upmi::io
