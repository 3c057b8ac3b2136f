// Takes the launcher's standard input to the ranks that read it, wherever they are.
//
// A rank on the root's own host reads the input directly, if it is the only reader. Otherwise the
// root reads a piece and sends it down as Input. It reads the next once InputTaken has come up.
#pragma once

#include <cstdint>
#include <optional>

#include "server/broker/broker.hpp"
#include "server/broker/protocol.hpp"
#include "server/io/input_pipes.hpp"
#include "server/io/input_reader.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::broker {

// One broker's part in that. It owns the pipes to this host's ranks.
// The run owns it and calls it, on the loop's thread.
class InputRelay {
 public:
  // Only the root has a `reader`.
  InputRelay(io::Loop& loop, Broker& broker, const Job& job, io::InputReader* reader = nullptr);

  // Returns the standard input of each rank of this host that has one. Call it once, and first.
  supervisor::RankInputs open();

  void pass_down(Input input);
  void pass_up(const InputTaken& taken);
  // Call when the ranks are gone. If a rank here has read a SharedInput, tells the root how far.
  void finish();

 private:
  bool is_relayed() const;
  Descriptor open_for_rank();

  Broker& broker_;
  const Job& job_;
  io::InputPipes pipes_;
  io::InputReader* reader_;
  std::uint64_t pieces_taken_ = 0;  // By the fastest rank, here or below.
  Descriptor shared_input_;
};

}  // namespace upmi::broker
