// Stands in for the port that libpmix would listen on, so that nobody but the gate can reach it.
//
// libpmix has no option to listen on anything but TCP. It would serve any user there, and one
// silent connection stalls it. So this program has its own listen() and accept(), which libpmix
// then calls. The first puts a pipe in place of libpmix's socket, and the second reads the numbers
// of descriptors from that pipe.
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "server/io/pipe.hpp"
#include "server/pmix/host/calls.hpp"

namespace upmi::pmix::host {
namespace {

const io::Pipe& clients() {
  static const io::Pipe pipe = io::Pipe::open();
  return pipe;
}

}  // namespace

void hand_to_libpmix(Descriptor client) {
  const int number = client.release();
  check(write(clients().writer.get(), &number, sizeof number), "pass a connection to libpmix");
}

}  // namespace upmi::pmix::host

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int listen(int socket, int /*backlog*/) noexcept try {
  return dup3(upmi::pmix::host::clients().reader.get(), socket, O_CLOEXEC) < 0 ? -1 : 0;
} catch (const upmi::SystemError& error) {
  errno = error.number;
  return -1;
}

extern "C" int accept(int pipe, sockaddr* address, socklen_t* size) {
  int client = -1;
  if (read(pipe, &client, sizeof client) < 0) return -1;
  if (address != nullptr) std::memset(address, 0, *size);
  return client;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
