#include "plugins/torchrun/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "libupmi/base/sockets.hpp"
#include "libupmi/base/text.hpp"
#include "libupmi/base/waiting.hpp"
#include "plugins/common/rank_claim.hpp"

namespace upmi::plugins::torchrun {
namespace {

union Address {
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;
};

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

// A host that is switched off closes no connection. The kernel gives up on it after five minutes.
void notice_lost_hosts(int socket) {
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 30);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 8);
}

std::string digits_of(int socket, decltype(getsockname) ask) {
  Address address{.ipv6 = {}};
  socklen_t size = sizeof address;
  char digits[NI_MAXHOST] = "";
  if (ask(socket, &address.any, &size) == 0) {
    getnameinfo(&address.any, size, digits, sizeof digits, nullptr, 0, NI_NUMERICHOST);
  }
  return digits;
}

std::uint64_t number_at(std::string_view bytes) {
  std::uint64_t number = 0;
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

}  // namespace

void append_number(std::string& out, std::uint64_t number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_text(std::string& out, std::string_view text) {
  append_number(out, text.size());
  out += text;
}

std::optional<std::string_view> take_text(std::string_view& bytes) {
  constexpr std::size_t head = sizeof(std::uint64_t);
  if (bytes.size() < head || bytes.size() - head < number_at(bytes)) return std::nullopt;
  const std::string_view text = bytes.substr(head, number_at(bytes));
  bytes.remove_prefix(head + text.size());
  return text;
}

Socket::Socket(Descriptor descriptor, std::string peer)
    : descriptor_(hold_in_this_process(std::move(descriptor))),
      identity_(socket_identity(fd())),
      peer_(std::move(peer)) {
  set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
  notice_lost_hosts(fd());
}

Socket::~Socket() {
  if (!is_intact()) descriptor_.release();
}

void Socket::send(std::string_view bytes, upmi_deadline deadline) const {
  while (!bytes.empty()) {
    if (!is_intact()) throw ConnectionLost(peer_);
    const ssize_t sent = ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    } else if (errno == EAGAIN) {
      await_ready(fd(), POLLOUT, deadline);
    } else {
      throw ConnectionLost(peer_);
    }
  }
}

std::string Socket::read(std::size_t size, upmi_deadline deadline) {
  while (received_.size() < size) {
    await_ready(fd(), POLLIN, deadline);
    if (!receive()) throw ConnectionLost(peer_);
  }
  std::string bytes = received_.substr(0, size);
  consume(size);
  return bytes;
}

std::uint64_t Socket::read_number(upmi_deadline deadline) {
  return number_at(read(sizeof(std::uint64_t), deadline));
}

bool Socket::receive() {
  if (!is_intact()) return false;
  char block[16 << 10];
  const ssize_t size = recv(fd(), block, sizeof block, MSG_DONTWAIT);
  if (size <= 0) return size < 0 && errno == EAGAIN;
  received_.append(block, static_cast<std::size_t>(size));
  return true;
}

void Socket::check_connection() const {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) throw Failure(UPMI_ELAUNCHER, error_text(error));
}

void Socket::shut_down() const {
  if (is_intact()) shutdown(fd(), SHUT_RDWR);
}

std::string Socket::own_address() const { return digits_of(fd(), getsockname); }
std::string Socket::peer_address() const { return digits_of(fd(), getpeername); }

bool Socket::is_intact() const { return socket_identity(fd()) == identity_; }

void await_any(std::span<pollfd> watched, upmi_deadline deadline) {
  while (true) {
    const std::chrono::nanoseconds left(deadline - deadline_after({}));
    const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(left).count();
    const int ready = poll(watched.data(), watched.size(),
                           static_cast<int>(std::clamp<std::int64_t>(timeout, 0, INT_MAX)));
    if (ready > 0) return;
    if (ready < 0 && errno != EINTR) throw SystemError("wait for the other workers");
    if (timeout <= 0) throw_timed_out();
  }
}

Descriptor listen_on(int port, bool only_loopback) {
  constexpr int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
  // An IPv6 socket covers both families, on a host that has them.
  Descriptor listener(only_loopback ? -1 : socket(AF_INET6, type, 0));
  Address address{.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
  if (listener) {
    set_option(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  } else {
    listener.reset(check(socket(AF_INET, type, 0), "create a socket"));
    address.ipv4 = {.sin_family = AF_INET,
                    .sin_port = htons(port),
                    .sin_addr = {htonl(only_loopback ? INADDR_LOOPBACK : INADDR_ANY)}};
  }
  // Accepted connections inherit this, and so do not keep PyTorch from listening on the port later.
  set_option(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(listener.get(), &address.any, sizeof address) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0) {
    return listener;
  }
  if (errno == EADDRINUSE && port != 0) return {};
  throw SystemError("listen for the other workers");
}

Socket begin_connecting(const std::string& address, int port, std::string peer) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int result = getaddrinfo(address.c_str(), concat(port).c_str(), &hints, &found)) {
    throw Failure(UPMI_ELAUNCHER, gai_strerror(result));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  Descriptor connection(check(
      socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket"));
  if (connect(connection.get(), found->ai_addr, found->ai_addrlen) < 0 && errno != EINPROGRESS) {
    throw Failure(UPMI_ELAUNCHER, error_text(errno));
  }
  return {std::move(connection), std::move(peer)};
}

int port_of(int socket) {
  Address address{.ipv6 = {}};
  socklen_t size = sizeof address;
  check(getsockname(socket, &address.any, &size), "learn the port");
  return ntohs(address.any.sa_family == AF_INET ? address.ipv4.sin_port : address.ipv6.sin6_port);
}

bool is_connected_to_itself(const Socket& socket, int port) {
  return port_of(socket.fd()) == port && socket.own_address() == socket.peer_address();
}

}  // namespace upmi::plugins::torchrun
