#include "server/broker/door.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

namespace upmi::broker::door {
namespace {

// These are read on ZeroMQ's thread.
std::array<std::atomic<int>, 16> guarded;
std::atomic<std::size_t> guarded_count = 0;
std::atomic<int> connections = 0;
std::atomic<int> limit = 0;

bool is_guarded(int listener) {
  return std::count(guarded.begin(), guarded.begin() + guarded_count, listener) > 0;
}

bool let_in() {
  if (connections >= limit) return false;
  ++connections;
  return true;
}

}  // namespace

void open(int most_connections) {
  guarded_count = 0;
  connections = 0;
  limit = most_connections;
}

void guard(int listener) {
  guarded.at(guarded_count) = listener;
  ++guarded_count;
}

void note_connection_closed() { --connections; }

void shut() { limit = 0; }

}  // namespace upmi::broker::door

// ZeroMQ has no option for this, and cannot stop listening without closing its connections too. So
// this takes the place of the C library's function. ZeroMQ ignores a connection that was aborted.
extern "C" [[gnu::visibility("default")]] int accept4(int listener, sockaddr* address,
                                                      socklen_t* size, int flags) {
  using namespace upmi::broker::door;
  const auto accepted = static_cast<int>(syscall(SYS_accept4, listener, address, size, flags));
  if (!is_guarded(listener) || (accepted >= 0 && let_in())) return accepted;
  if (accepted >= 0) close(accepted);
  errno = ECONNABORTED;
  return -1;
}
