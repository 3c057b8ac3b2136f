#include "server/net/ports.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "libupmi/base/text.hpp"

namespace upmi::net {
namespace {

constexpr int highest_port = 65535;

union SocketAddress {
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;
};

// Returns the port, or nothing if it is taken.
std::optional<int> try_bind(const Descriptor& socket, const Address& address, int port) {
  const bool ipv6 = address.ip.size() > 4;
  SocketAddress where{.ipv6 = {}};
  where.any.sa_family = ipv6 ? AF_INET6 : AF_INET;
  in_port_t& its_port = ipv6 ? where.ipv6.sin6_port : where.ipv4.sin_port;
  its_port = htons(port);
  void* its_ip = ipv6 ? static_cast<void*>(&where.ipv6.sin6_addr) : &where.ipv4.sin_addr;
  address.ip.copy(static_cast<char*>(its_ip), address.ip.size());
  socklen_t size = sizeof where;
  if (::bind(socket.get(), &where.any, size) != 0) {
    if (port != 0 && (errno == EADDRINUSE || errno == EACCES)) return std::nullopt;
    throw SystemError("listen on " + address.text());
  }
  check(getsockname(socket.get(), &where.any, &size), "learn the port");
  return ntohs(its_port);
}

void allow_reuse(const Descriptor& socket) {
  const int on = 1;
  check(setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "set up a socket");
}

}  // namespace

std::optional<PortRange> parse_port_range(std::string_view text) {
  const std::size_t middle = text.find_first_of("-:,");
  const auto low = parse_number<int>(trim(text.substr(0, middle)));
  const auto high =
      middle == std::string_view::npos ? low : parse_number<int>(trim(text.substr(middle + 1)));
  if (!low || !high || *low > *high || *high > highest_port) return std::nullopt;
  return PortRange{*high == 0 ? 0 : std::max(*low, 1), *high};
}

BoundPort listen_on(const Address& address, PortRange range) {
  const int family = address.ip.size() > 4 ? AF_INET6 : AF_INET;
  const int count = range.high - range.low + 1;
  // The first round takes only a port that nobody has. The second also takes one on which an
  // earlier job's connections linger. Processes start at different ports, so as to meet less.
  for (const bool reuse : {false, true}) {
    for (int tried = 0; tried < count; ++tried) {
      Descriptor socket(check(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                              "create a socket"));
      if (reuse) allow_reuse(socket);
      const auto port = try_bind(socket, address, range.low + (getpid() + tried) % count);
      if (!port) continue;
      allow_reuse(socket);
      if (listen(socket.get(), SOMAXCONN) == 0) return {std::move(socket), *port};
      if (errno != EADDRINUSE) throw SystemError("listen on " + address.text());
    }
  }
  throw std::runtime_error(concat("no port from ", range.low, " to ", range.high, " is free on ",
                                  address.text(), "; give --port-range a wider range"));
}

BoundPort reserve_port(PortRange range) {
  const int count = range.high - range.low + 1;
  for (int tried = 0; tried < count; ++tried) {
    // An IPv6 socket covers both families, on a host that has them.
    Descriptor socket(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const Address any{"", std::string(socket ? 16 : 4, '\0')};
    if (!socket)
      socket.reset(check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket"));
    if (const auto port = try_bind(socket, any, range.low + (getpid() + tried) % count)) {
      allow_reuse(socket);
      return {std::move(socket), *port};
    }
  }
  throw std::runtime_error(concat("no port from ", range.low, " to ", range.high,
                                  " is free for --torch; give --port-range a wider range"));
}

}  // namespace upmi::net
