// The sink of every broker but the root: sends output to the parent, on credit.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "server/broker/broker.hpp"
#include "server/broker/protocol.hpp"
#include "server/io/loop.hpp"

namespace upmi::broker {

// Owns the output that has no credit yet. Output waits here and not in the link, where an abort or
// a heartbeat would queue behind it. The run owns the uplink. The supervisor and the Children write
// to it, on the loop's thread.
class Uplink final : public output::Sink {
 public:
  using Stream = output::Stream;

  // `on_room` is called from the loop, when writers that have paused may try again.
  Uplink(io::Loop& loop, Broker& broker, const Job& job, std::function<void()> on_room);

  void write(Stream stream, output::Author author, std::string_view bytes) override;
  bool full(Stream stream) const override;
  void say(std::string_view text) override;

  void credit(const Credit& credit);
  // The parent is gone, so all output is thrown away from now on.
  void cut();
  bool empty() const { return lanes_[0].waiting.empty() && lanes_[1].waiting.empty(); }

 private:
  // The state of one stream.
  struct Lane {
    output::OpenLine line;
    std::string waiting;
    std::size_t on_the_way = 0;  // Bytes that have been sent, and not yet been repaid.
    std::uint64_t turn = 0;      // As in Output.
    bool only_notices = false;   // Whether `waiting` holds nothing else.
  };

  void flush();

  Broker& broker_;
  std::function<void()> on_room_;
  io::IdleTask flush_;  // So that all the writes of one turn of the loop make one message.
  std::array<Lane, 2> lanes_;
  bool cut_ = false;
};

}  // namespace upmi::broker
