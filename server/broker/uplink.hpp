// The sink of every broker but the root: sends output to the parent, on credit.
#pragma once

#include <array>
#include <functional>

#include "libupmi/base/text.hpp"
#include "server/broker/protocol.hpp"
#include "server/io/loop.hpp"

namespace upmi::broker {

// Output waits here and not in the link, where an abort or a heartbeat would queue behind it.
class Uplink : public output::Sink {
 public:
  using Stream = output::Stream;
  static constexpr std::size_t window = std::size_t{512} << 10;

  Uplink(io::Loop& loop, const Job& job, std::function<void(const Upward&)> send,
         std::function<void()> on_room)
      : send_(std::move(send)),
        on_room_(std::move(on_room)),
        flush_(loop, [this] { flush(); }),
        lanes_{Lane{output::OpenLine(job.out_terminal.has_value())},
               Lane{output::OpenLine(job.err_terminal.has_value())}} {}

  void write(Stream stream, output::Author author, std::string_view bytes) override {
    Lane& each = lane(stream);
    std::string_view separator = each.line.separator_for(author, bytes);
    // The open line has gone up already, and the parent may have ended it since.
    if (each.waiting.empty() && !std::exchange(separator, {}).empty()) ++each.turn;
    each.only_notices =
        author == output::Author::upmi() && (each.only_notices || each.waiting.empty());
    if (!cut_) append(each.waiting, separator, bytes);
    flush_.start();
  }
  bool full(Stream stream) const override {
    return lanes_[output::index_of(stream)].waiting.size() >= window / 2;
  }
  void say(std::string_view text) override {
    write(Stream::err, output::Author::upmi(), concat("upmi: ", text, '\n'));
  }

  void credit(const Credit& credit) {
    std::size_t& on_the_way = lane(credit.stream).on_the_way;
    on_the_way -= std::min(credit.bytes, on_the_way);
    flush_.start();
  }

  bool empty() const { return lanes_[0].waiting.empty() && lanes_[1].waiting.empty(); }

  // The parent is gone, so output has nowhere to go.
  void cut() {
    cut_ = true;
    for (Lane& each : lanes_) each = {each.line};
    flush_.start();
  }

 private:
  struct Lane {
    output::OpenLine line;
    std::string waiting;
    std::size_t on_the_way = 0;
    std::uint64_t turn = 0;
    bool only_notices = false;  // Are waiting.
  };

  Lane& lane(Stream stream) { return lanes_[output::index_of(stream)]; }

  // As many whole lines as fit, but at least one.
  static std::size_t portion(std::string_view bytes, std::size_t room) {
    if (bytes.size() <= room) return bytes.size();
    std::size_t end = bytes.rfind('\n', room);
    if (end == std::string_view::npos) end = bytes.find('\n');
    return std::min(end, bytes.size() - 1) + 1;
  }

  void flush() {
    flush_.stop();
    for (const Stream stream : output::streams) {
      Lane& each = lane(stream);
      while (!each.waiting.empty() && each.on_the_way < window) {
        const std::size_t size = portion(each.waiting, window / 2);
        each.on_the_way += size;
        send_(Output{stream, each.waiting.substr(0, size), each.turn, each.only_notices});
        each.waiting.erase(0, size);
      }
    }
    on_room_();
  }

  std::function<void(const Upward&)> send_;
  std::function<void()> on_room_;
  io::IdleTask flush_;
  std::array<Lane, 2> lanes_;
  bool cut_ = false;
};

}  // namespace upmi::broker
