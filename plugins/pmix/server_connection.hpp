// The TCP connection between libpmix and its server, which libpmix's interface does not show.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace upmi::plugins::pmix {

struct ServerSocket {
  int fd = -1;
  ino_t identity = 0;

  bool operator==(const ServerSocket&) const = default;
};

// The server's address, as the launcher gave it to libpmix.
std::string_view server_uri();

// This process's connections to the server.
std::vector<ServerSocket> sockets_to_server();

// An ancestor that is connected as this rank, through MPI or any other library.
std::optional<int> connected_ancestor();

// Runs `finalize`, which calls PMIx_Finalize, and hides from the server that libpmix closes
// `socket` afterwards. The connection stays open until this process ends or calls exec.
//
// A server counts a closed connection as its rank's arrival in every open fence, even after a
// finalize. So a slow rank's finalize would open the fence in which a fast rank is starting MPI.
void finalize_without_hanging_up(const ServerSocket& socket, const std::function<void()>& finalize);

}  // namespace upmi::plugins::pmix
