// A worker's connection to the hub. A thread reads it, so that another worker's abort ends this
// process whatever the program is doing.
#pragma once

#include <upmi/plugin.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "plugins/torchrun/message.hpp"
#include "plugins/torchrun/socket.hpp"
#include "plugins/torchrun/task.hpp"

namespace upmi::plugins::torchrun {

class Uplink {
 public:
  explicit Uplink(Socket socket);
  Uplink(const Uplink&) = delete;
  Uplink& operator=(const Uplink&) = delete;
  ~Uplink() { leave(); }

  // These two carry the body of Message::Kind::barrier.
  void enter_barrier(std::string_view puts, upmi_deadline deadline);
  std::string await_barrier(upmi_deadline deadline);

  // Ends the process once the hub has told the other workers. Returns if the hub is out of reach.
  void abort(int status, std::string_view reason);

  void leave() const { socket_.shut_down(); }

 private:
  void read_messages();
  [[noreturn]] void obey_abort(std::string_view body) const;
  void deliver(Message message);
  void send(Message::Kind kind, std::string_view body, upmi_deadline deadline);

  Socket socket_;
  std::string error_file_;
  std::atomic<bool> is_aborting_{false};
  std::mutex sending_;
  std::mutex mutex_;
  std::condition_variable delivered_;
  std::deque<Message> inbox_;
  std::optional<Task> task_;  // Last, so that the thread ends before the other fields do.
};

}  // namespace upmi::plugins::torchrun
