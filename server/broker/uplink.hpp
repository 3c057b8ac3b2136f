// The sink of every broker but the root: sends output to the parent, on credit.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "libupmi/base/text.hpp"
#include "server/broker/protocol.hpp"
#include "server/launch/loop.hpp"

namespace upmi::broker {

// Output waits here and not in the link, where an abort or a heartbeat would queue behind it.
class Uplink : public launch::Sink {
 public:
  using Stream = launch::Stream;
  static constexpr std::size_t window = std::size_t{512} << 10;

  Uplink(launch::Loop& loop, std::function<void(const Upward&)> send, std::function<void()> on_room)
      : send_(std::move(send)), on_room_(std::move(on_room)), flush_(loop, [this] { flush(); }) {}

  void write(Stream stream, std::string_view bytes) override {
    if (!cut_) lane(stream).waiting += bytes;
    flush_.start();
  }
  bool full(Stream stream) const override {
    return lanes_[launch::index_of(stream)].waiting.size() >= window / 2;
  }
  void say(std::string_view text) override { write(Stream::err, concat("upmi: ", text, '\n')); }

  void credit(const Credit& credit) {
    std::size_t& on_the_way = lane(credit.stream).on_the_way;
    on_the_way -= std::min(credit.bytes, on_the_way);
    flush_.start();
  }

  void send_after_output(Upward message) {
    last_ = std::move(message);
    flush_.start();
  }

  // The parent is gone, so output has nowhere to go.
  void cut() {
    cut_ = true;
    lanes_ = {};
    flush_.start();
  }

 private:
  struct Lane {
    std::string waiting;
    std::size_t on_the_way = 0;
  };

  Lane& lane(Stream stream) { return lanes_[launch::index_of(stream)]; }

  void flush() {
    flush_.stop();
    for (const Stream stream : launch::streams) {
      Lane& each = lane(stream);
      if (each.waiting.empty() || each.on_the_way >= window) continue;
      each.on_the_way += each.waiting.size();
      send_(Output{stream, std::exchange(each.waiting, {})});
    }
    if (last_ && lanes_[0].waiting.empty() && lanes_[1].waiting.empty()) {
      send_(*last_);
      last_.reset();
    }
    on_room_();
  }

  std::function<void(const Upward&)> send_;
  std::function<void()> on_room_;
  launch::Chore flush_;
  std::array<Lane, 2> lanes_;
  std::optional<Upward> last_;
  bool cut_ = false;
};

}  // namespace upmi::broker
