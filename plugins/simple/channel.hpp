// Bytes to and from the launcher's socket, with deadlines and without SIGPIPE.
#pragma once

#include <upmi/plugin.h>

#include <atomic>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "libupmi/base/sockets.hpp"

namespace upmi::plugins::simple {

// Owns the bytes that were received and not yet consumed. One thread at a time may read.
class Channel {
 public:
  // Borrows the socket, and leaves its blocking mode alone. Nothing is sent once the descriptor
  // has lost that identity. The socket may move to another descriptor meanwhile.
  Channel(const std::atomic<int>& socket, ino_t identity) : socket_(socket), identity_(identity) {}

  // One write if the socket has room: Slurm takes each read as a request. Any thread may send.
  void send(std::string_view bytes, upmi_deadline deadline);

  // The views hold until the next read. A line comes without its line feed.
  std::string_view read_line(upmi_deadline deadline);
  std::string_view read(std::size_t size, upmi_deadline deadline);
  std::string_view read_some(upmi_deadline deadline);

  // Whether a read would find something by the deadline.
  bool has_input(upmi_deadline deadline) const;

  // Returns once the launcher has closed the connection, or at the deadline.
  void await_hang_up(upmi_deadline deadline) const;

  // Whether the launcher has read all that was sent.
  bool is_drained() const;

  // The descriptors that came with the bytes read so far.
  std::vector<Descriptor> take_descriptors() { return std::exchange(descriptors_, {}); }

 private:
  void receive(upmi_deadline deadline);

  const std::atomic<int>& socket_;
  ino_t identity_;
  std::mutex sending_;
  bool cut_short_ = false;
  std::string received_;
  std::size_t consumed_ = 0;
  std::vector<Descriptor> descriptors_;
};

// Connects to "host:port".
Descriptor connect_to(std::string_view address, upmi_deadline deadline);

}  // namespace upmi::plugins::simple
