#include "server/launch/watchdog.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace upmi::launch {
namespace {

constexpr std::chrono::milliseconds tick_length{250};

}  // namespace

io::Pipe Watchdog::open_pipe() {
  io::Pipe pipe = io::Pipe::open();
  for (const Descriptor* end : {&pipe.reader, &pipe.writer}) fcntl(end->get(), F_SETFL, O_NONBLOCK);
  return pipe;
}

// The pipe is full only if the front is stopped, and the renewal may then be dropped.
void Watchdog::renew(Duration lease) const {
  [[maybe_unused]] const ssize_t written = write(pipe_.writer.get(), &lease, sizeof lease);
}

int Watchdog::poll_timeout() const { return left_ ? static_cast<int>(tick_length.count()) : -1; }

void Watchdog::read_renewals() {
  Duration lease{};
  while (read(descriptor(), &lease, sizeof lease) == sizeof lease) {
    left_ = lease > Duration{} ? std::optional(lease) : std::nullopt;
  }
}

bool Watchdog::tick() {
  if (!left_) return false;
  *left_ -= tick_length;
  if (*left_ > Duration{}) return false;
  left_.reset();
  return true;
}

}  // namespace upmi::launch
