// The thread of rank 0 that completes barriers, relays aborts, and sees workers leave.
//
// torchrun's store could hold the values, but it tells no client that another has gone. The end of
// a connection to the hub does.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "plugins/torchrun/message.hpp"
#include "plugins/torchrun/socket.hpp"
#include "plugins/torchrun/task.hpp"

namespace upmi::plugins::torchrun {

struct Member {
  int rank;
  std::string host;
  Socket socket;
};

class Hub {
 public:
  // `members` are all the workers, rank 0 last. The process of rank 0 may end as soon as it has a
  // message, so the others have to get theirs first.
  explicit Hub(std::vector<Member> members);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

 private:
  void serve();
  void handle(const Message& message);
  void tell_all(Message::Kind kind, std::string_view body) const;
  void disconnect_all() const;

  std::vector<Member> members_;
  std::size_t in_barrier_ = 0;
  std::string puts_;
  bool has_lost_member_ = false;
  std::optional<Task> task_;  // Last, so that the thread ends before the other fields do.
};

}  // namespace upmi::plugins::torchrun
