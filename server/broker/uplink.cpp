#include "server/broker/uplink.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/text.hpp"

namespace upmi::broker {
namespace {

// The size of as many whole lines as fit into `room`, but of at least one.
std::size_t whole_lines(std::string_view bytes, std::size_t room) {
  if (bytes.size() <= room) return bytes.size();
  std::size_t end = bytes.rfind('\n', room);
  if (end == std::string_view::npos) end = bytes.find('\n');
  return std::min(end, bytes.size() - 1) + 1;
}

}  // namespace

Uplink::Uplink(io::Loop& loop, Broker& broker, const Job& job, std::function<void()> on_room)
    : broker_(broker),
      on_room_(std::move(on_room)),
      flush_(loop, [this] { flush(); }),
      lanes_{Lane{output::OpenLine(job.out_terminal.has_value())},
             Lane{output::OpenLine(job.err_terminal.has_value())}} {}

void Uplink::write(Stream stream, output::Author author, std::string_view bytes) {
  Lane& lane = lanes_[output::index_of(stream)];
  std::string_view separator = lane.line.separator_for(author, bytes);
  // The open line has gone up already, and the parent may have ended it since. So the parent is
  // left to separate the authors.
  if (lane.waiting.empty() && !separator.empty()) {
    separator = {};
    ++lane.turn;
  }
  lane.only_notices =
      author == output::Author::upmi() && (lane.only_notices || lane.waiting.empty());
  if (!cut_) append(lane.waiting, separator, bytes);
  flush_.start();
}

bool Uplink::full(Stream stream) const {
  return lanes_[output::index_of(stream)].waiting.size() >= output_window / 2;
}

void Uplink::say(std::string_view text) {
  write(Stream::err, output::Author::upmi(), concat("upmi: ", text, '\n'));
}

void Uplink::credit(const Credit& credit) {
  std::size_t& on_the_way = lanes_[output::index_of(credit.stream)].on_the_way;
  on_the_way -= std::min(credit.bytes, on_the_way);
  flush_.start();
}

void Uplink::cut() {
  cut_ = true;
  for (Lane& lane : lanes_) lane.waiting.clear();
  flush_.start();
}

void Uplink::flush() {
  flush_.stop();
  for (const Stream stream : output::streams) {
    Lane& lane = lanes_[output::index_of(stream)];
    while (!lane.waiting.empty() && lane.on_the_way < output_window) {
      const std::size_t size = whole_lines(lane.waiting, output_window / 2);
      lane.on_the_way += size;
      broker_.send(broker_.position().parent(),
                   encode_upward(
                       Output{stream, lane.turn, lane.only_notices, lane.waiting.substr(0, size)}));
      lane.waiting.erase(0, size);
    }
  }
  on_room_();
}

}  // namespace upmi::broker
