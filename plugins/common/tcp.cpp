#include "plugins/common/tcp.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>

#include "libupmi/base/text.hpp"
#include "libupmi/base/waiting.hpp"

namespace upmi::plugins {
namespace {

// Returns 0 or an errno value.
int try_connect(int socket, const addrinfo& address, upmi_deadline deadline) {
  if (connect(socket, address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  await_ready(socket, POLLOUT, deadline);
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

}  // namespace

Descriptor connect_tcp(const std::string& host, int port, std::string_view peer,
                       upmi_deadline deadline) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int result = getaddrinfo(host.c_str(), concat(port).c_str(), &hints, &first)) {
    throw Failure(UPMI_ELAUNCHER, "cannot resolve ", peer, ": ", gai_strerror(result));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  int error = 0;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    Descriptor connection(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int outcome = connection ? try_connect(connection.get(), *each, deadline) : errno;
    if (outcome == 0) {
      const int on = 1;
      setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      return connection;
    }
    // An answer says more than the failure of an address that has no route.
    if (error != ECONNREFUSED) error = outcome;
  }
  const std::string reason = concat("cannot connect to ", peer, ": ", error_text(error));
  if (error == ECONNREFUSED) throw ConnectionRefused(UPMI_ELAUNCHER, reason);
  throw Failure(UPMI_ELAUNCHER, reason);
}

}  // namespace upmi::plugins
