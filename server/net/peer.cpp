#include "server/net/peer.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstdio>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::net {
namespace {

std::optional<Peer> ask_sock_diag(const sockaddr_in& theirs, const sockaddr_in& ours) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
            {.sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_TCP, .idiag_states = ~0U}};
  inet_diag_sockid& id = request.body.id;
  id = {theirs.sin_port, ours.sin_port, {theirs.sin_addr.s_addr}, {ours.sin_addr.s_addr}};
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) < ssize_t{sizeof reply} ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_state == TCP_LISTEN) {
    return std::nullopt;
  }
  return Peer{reply.body.idiag_uid, reply.body.idiag_inode};
}

std::optional<Peer> search_proc(const sockaddr_in& theirs, const sockaddr_in& ours) try {
  char ends[32];
  std::snprintf(ends, sizeof ends, ": %08X:%04X %08X:%04X ", theirs.sin_addr.s_addr,
                ntohs(theirs.sin_port), ours.sin_addr.s_addr, ntohs(ours.sin_port));
  const std::string table = read_file("/proc/net/tcp");
  std::string_view rest = std::string_view(table).substr(std::min(table.find(ends), table.size()));
  std::vector<std::string_view> columns = split(take_until(rest, '\n'), ' ');
  std::erase(columns, "");
  if (columns.size() < 10) return std::nullopt;
  return Peer{parse_number<uid_t>(columns[7]).value_or(-1),
              parse_number<ino_t>(columns[9]).value_or(0)};
} catch (const SystemError&) {
  return std::nullopt;
}

// A kernel without sock_diag gives the same error as for a closed connection. So the slower
// /proc/net/tcp is the fallback until sock_diag has answered once.
bool has_sock_diag = false;

}  // namespace

std::optional<Peer> peer_of(int socket) {
  sockaddr_in theirs{};
  sockaddr_in ours{};
  socklen_t size = sizeof theirs;
  if (getpeername(socket, reinterpret_cast<sockaddr*>(&theirs), &size) != 0 ||
      getsockname(socket, reinterpret_cast<sockaddr*>(&ours), &size) != 0) {
    return std::nullopt;
  }
  std::optional<Peer> peer = ask_sock_diag(theirs, ours);
  has_sock_diag |= peer.has_value();
  if (!has_sock_diag) peer = search_proc(theirs, ours);
  // The kernel gives root as the owner of an end that has been closed.
  return peer && peer->socket != 0 ? peer : std::nullopt;
}

}  // namespace upmi::net
