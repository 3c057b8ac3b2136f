#include "plugins/torchrun/hub.hpp"

#include <poll.h>

#include <utility>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::plugins::torchrun {

Hub::Hub(std::vector<Member> members) : members_(std::move(members)) {
  task_.emplace([this] {
    upmi_error error{};
    if (guarded(&error, [this] { serve(); }) != UPMI_OK) {
      guarded(nullptr, [&] {
        tell_all(Message::Kind::failure, concat("rank 0 cannot serve the job: ", error.text));
      });
    }
    disconnect_all();
  });
}

Hub::~Hub() { disconnect_all(); }

void Hub::serve() {
  tell_all(Message::Kind::barrier, "");
  std::vector<pollfd> watched;
  watched.reserve(members_.size());
  for (const Member& member : members_) watched.push_back({member.socket.fd(), POLLIN, 0});

  for (std::size_t connected = members_.size(); connected > 0;) {
    await_any(watched, UPMI_NO_DEADLINE);
    for (std::size_t index = 0; index < members_.size(); ++index) {
      if (watched[index].revents == 0) continue;
      Member& member = members_[index];
      if (member.socket.receive()) {
        while (const auto message = take_message(member.socket)) handle(*message);
        continue;
      }
      watched[index].fd = -1;
      --connected;
      if (!std::exchange(has_lost_member_, true)) {
        tell_all(Message::Kind::failure, departure_of(member.rank, member.host));
      }
    }
  }
}

void Hub::handle(const Message& message) {
  if (message.kind == Message::Kind::abort) tell_all(message.kind, message.body);
  if (message.kind != Message::Kind::barrier || has_lost_member_) return;
  puts_ += message.body;
  if (++in_barrier_ < members_.size()) return;
  in_barrier_ = 0;
  tell_all(Message::Kind::barrier, std::exchange(puts_, {}));
}

// Each worker has a thread that always reads, so no send waits for the worker's program.
void Hub::tell_all(Message::Kind kind, std::string_view body) const {
  const std::string bytes = encode(kind, body);
  for (const Member& member : members_) {
    // serve() finds the end of a connection that has failed.
    guarded(nullptr, [&] { member.socket.send(bytes, UPMI_NO_DEADLINE); });
  }
}

void Hub::disconnect_all() const {
  for (const Member& member : members_) member.socket.shut_down();
}

}  // namespace upmi::plugins::torchrun
