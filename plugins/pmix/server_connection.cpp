#include "plugins/pmix/server_connection.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/processes.hpp"
#include "libupmi/base/sockets.hpp"
#include "plugins/common/rank_claim.hpp"

namespace upmi::plugins::pmix {
namespace {

std::optional<int> server_port() {
  const std::string_view uri = server_uri();
  return parse_number<int>(uri.substr(uri.rfind(':') + 1));
}

std::optional<int> peer_port(int fd) {
  sockaddr_in6 peer{};  // Both families have the port in the same place.
  socklen_t size = sizeof peer;
  if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) < 0) return std::nullopt;
  if (peer.sin6_family != AF_INET && peer.sin6_family != AF_INET6) return std::nullopt;
  return ntohs(peer.sin6_port);
}

// Returns false at the end of the stream.
bool copy_some(int from, int to) {
  char bytes[4096];
  const ssize_t size = read(from, bytes, sizeof bytes);
  if (size < 0) return errno == EAGAIN || errno == EINTR;
  return size > 0 && write_all(to, {bytes, static_cast<std::size_t>(size)}) == 0;
}

// Reads from the server only after libpmix has spoken. If another library still uses libpmix,
// PMIx_Finalize says nothing, and libpmix gets its socket back as it was.
void copy_both_ways(int library, int server) {
  pollfd watched[] = {{library, POLLIN, 0}, {-1, POLLIN, 0}};
  while (poll(watched, 2, -1) > 0 || errno == EINTR) {
    if (watched[1].revents != 0 && !copy_some(server, library)) break;
    if (watched[0].revents != 0 && !copy_some(library, server)) break;
    if (watched[0].revents != 0) watched[1].fd = server;
  }
  shutdown(library, SHUT_RDWR);
}

// While it lives, libpmix's descriptor is one end of a pair, and a thread copies the bytes.
// A copy of the descriptor would not be enough, since libpmix calls shutdown(2).
class StandIn {
 public:
  explicit StandIn(int fd)
      : fd_(fd),
        is_close_on_exec_((fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0),
        server_(check(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "copy libpmix's socket")) {
    auto [ours, theirs] = socket_pair(SOCK_STREAM | SOCK_NONBLOCK);
    library_ = std::move(ours);
    identity_ = socket_identity(theirs.get());
    copier_ = std::thread(copy_both_ways, library_.get(), server_.get());
    dup3(theirs.get(), fd_, O_CLOEXEC);
  }
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;

  ~StandIn() {
    const bool is_still_used = socket_identity(fd_) == identity_;
    if (is_still_used) dup3(server_.get(), fd_, is_close_on_exec_ ? O_CLOEXEC : 0);
    shutdown(library_.get(), SHUT_RDWR);
    copier_.join();
    if (!is_still_used) guarded(nullptr, [&] { hold_in_this_process(std::move(server_)); });
  }

 private:
  int fd_;
  bool is_close_on_exec_;
  Descriptor server_;
  Descriptor library_;
  ino_t identity_ = 0;
  std::thread copier_;
};

}  // namespace

std::string_view server_uri() {
  const char* const name = first_set({"PMIX_SERVER_URI41", "PMIX_SERVER_URI4", "PMIX_SERVER_URI3",
                                      "PMIX_SERVER_URI21", "PMIX_SERVER_URI2"});
  return name != nullptr ? environment_variable(name).value_or("") : "";
}

std::vector<ServerSocket> sockets_to_server() {
  std::vector<ServerSocket> sockets;
  const std::optional<int> port = server_port();
  if (!port) return sockets;
  for (const int fd : numbered_entries("self/fd")) {
    if (peer_port(fd) == port) sockets.push_back({fd, socket_identity(fd)});
  }
  return sockets;
}

std::optional<int> connected_ancestor() {
  const std::optional<int> port = server_port();
  if (!port) return std::nullopt;
  for (const int pid : ancestors_that_share({"PMIX_NAMESPACE", "PMIX_RANK"})) {
    if (std::ranges::count(tcp_sockets_of(pid), *port, &TcpSocket::peer_port) > 0) return pid;
  }
  return std::nullopt;
}

void finalize_without_hanging_up(const ServerSocket& socket,
                                 const std::function<void()>& finalize) {
  std::optional<StandIn> stand_in;
  if (socket.fd >= 0 && socket_identity(socket.fd) == socket.identity) stand_in.emplace(socket.fd);
  finalize();
}

}  // namespace upmi::plugins::pmix
