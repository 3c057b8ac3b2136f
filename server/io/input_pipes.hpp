// Copies the job's standard input into one pipe for each rank of this host that reads it.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>

#include "server/io/pipe.hpp"
#include "server/io/pipe_writer.hpp"

namespace upmi::io {

// The fastest reader sets the pace, so a rank that never reads holds up no other. What a slower
// rank has yet to read stays in memory, once for the whole host. Used on the loop's thread.
class InputPipes {
 public:
  // `on_taken` gets the number of pieces that one of the pipes has taken so far.
  InputPipes(Loop& loop, std::function<void(std::uint64_t)> on_taken)
      : loop_(loop), on_taken_(std::move(on_taken)) {}

  // Returns the rank's end of a new pipe. Call it before write().
  Descriptor add() {
    Pipe pipe = Pipe::open();
    writers_.emplace_back(loop_, std::move(pipe.writer), on_taken_);
    return std::move(pipe.reader);
  }

  // An empty piece is the end of the input.
  void write(std::string piece) {
    const auto shared = std::make_shared<const std::string>(std::move(piece));
    for (PipeWriter& writer : writers_) writer.write(shared);
  }

 private:
  Loop& loop_;
  std::function<void(std::uint64_t)> on_taken_;
  std::list<PipeWriter> writers_;
};

}  // namespace upmi::io
