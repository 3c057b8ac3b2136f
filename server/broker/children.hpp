// The brokers directly below this one, as one run sees them.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "server/broker/broker.hpp"
#include "server/broker/protocol.hpp"
#include "server/engine/engine.hpp"

namespace upmi::broker {

// Passes the children's news to this host's engine, and their output to its sink. It owns their
// credit, and knows which of them are done. The run owns it and calls it, on the loop's thread. It
// does no I/O of its own.
class Children {
 public:
  using News = std::function<void(engine::Engine&)>;

  // They lead to parts of the run that are made after this one.
  struct Hooks {
    std::function<void(const News&)> tell_engine;
    std::function<bool(int child)> has_had_ranks;  // There, or further down.
    std::function<output::Sink&()> sink;
    std::function<void(const InputTaken&)> input_taken;
    std::function<void(const ForNextRun&)> note_for_next_run = [](const ForNextRun&) {};
  };

  Children(Broker& broker, const Rules& rules, Hooks hooks);

  // From the engine. An order to kill also sets the deadline for children that do not answer.
  void send(engine::ToChildren down);

  // From the Broker: see LinkUser.
  void receive(int child, std::string_view bytes);
  void lose(int child, const Loss& loss);
  void notice(std::string_view text);

  // Call when the sink has room again. Gives credit for the output that the sink has taken.
  void repay();

  // Whether each child has sent Done, or is lost.
  bool are_done() const;
  // Why some output from below never came.
  const std::optional<Cause>& output_loss() const { return output_loss_; }

 private:
  void take_output(int child, const Output& lines);
  void repay(int child);
  Cause explain(int child, const Loss& loss) const;

  Broker& broker_;
  const Rules& rules_;
  Hooks hooks_;
  std::map<int, std::array<std::size_t, 2>> owed_;  // Credit, by child and stream.
  std::set<int> done_;
  std::optional<Cause> output_loss_;
};

Cause host_lost(int broker, const std::string& host, std::string_view why);

}  // namespace upmi::broker
