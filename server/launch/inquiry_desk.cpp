#include "server/launch/inquiry_desk.hpp"

#include <unistd.h>
#include <utility>

#include "server/io/channel.hpp"

namespace upmi::launch {
namespace {

constexpr std::size_t most_visitors = 16;
constexpr std::size_t longest_question = std::size_t{1} << 20;
// Between turns at the door, so that a stream of strangers cannot keep the loop busy.
constexpr std::chrono::milliseconds pause{10};

}  // namespace

InquiryDesk::InquiryDesk(io::Loop& loop, const JobAddress& address, Ask ask)
    : loop_(loop),
      ask_(std::move(ask)),
      listener_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  const auto [name, size] = address.socket_address();
  if (::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&name), size) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0) {
    return;
  }
  arrivals_.emplace(loop, listener_.get(), [this] { admit(); });
}

void InquiryDesk::admit() try {
  if (!pause_) pause_.emplace(loop_, [this] { arrivals_.value().set_active(true); });
  arrivals_.value().set_active(false);
  pause_->start(pause);
  if (!watched_) watched_.emplace(loop_, [this] { serve(); });
  for (std::size_t turn = 0; turn < most_visitors && visitors_.size() < most_visitors; ++turn) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) return;
    const std::optional<ucred> peer = peer_of(socket.get());
    if (!peer || (peer->uid != geteuid() && peer->uid != 0)) continue;
    const std::uint32_t token = ++tokens_;
    Visitor& visitor =
        visitors_.emplace(token, Visitor{{std::move(socket), *watched_, token}}).first->second;
    visitor.stream.send(io::frame(std::string(inquiry_version)));
    ask_(token, std::nullopt);
  }
} catch (const SystemError&) {
  return;  // The ranks have all the descriptors, and the asker will time out.
}

void InquiryDesk::serve() {
  epoll_event room[most_visitors];
  for (const epoll_event& event : watched_.value().ready(room)) {
    const auto visitor = visitors_.find(event.data.u32);
    if (visitor == visitors_.end()) continue;
    serve(visitor->first, visitor->second);
    if (visitor->second.stream.ended()) visitors_.erase(visitor);
  }
}

void InquiryDesk::serve(std::uint32_t token, Visitor& visitor) {
  visitor.stream.flush();
  visitor.stream.receive();
  if (visitor.stream.received().size() > longest_question) return visitor.stream.close();
  const auto question = visitor.stream.take_frame();
  if (!question) return;
  std::optional<View> view = decode<View>(*question);
  if (!view || std::exchange(visitor.has_asked, true)) return visitor.stream.close();
  ask_(token, std::move(view));
}

void InquiryDesk::reply(std::uint32_t visitor, const Answer& answer) {
  const auto asker = visitors_.find(visitor);
  if (asker != visitors_.end()) asker->second.stream.send(io::frame(answer));
}

}  // namespace upmi::launch
