#include "server/launch/inquiry.hpp"

#include <cstddef>

#include "libupmi/base/text.hpp"

namespace upmi::launch {
namespace {

std::string_view prefix_for(bool is_relay) { return is_relay ? "upmi/relay/" : "upmi/job/"; }

}  // namespace

std::pair<sockaddr_un, socklen_t> JobAddress::socket_address() const {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string path = concat('\0', prefix_for(is_relay), owner, '/', launcher, '/', name);
  const std::size_t size = path.copy(address.sun_path, sizeof address.sun_path);
  return {address, offsetof(sockaddr_un, sun_path) + size};
}

// The columns are Num, RefCount, Protocol, Flags, Type, St, Inode and Path.
std::vector<JobAddress> list_job_addresses() {
  constexpr std::string_view listening = " 00010000 ";
  const std::string table = read_file("/proc/net/unix");
  std::vector<JobAddress> found;
  for (const bool is_relay : {false, true}) {
    const std::string mark = concat(" @", prefix_for(is_relay));
    for (std::string_view line : split(table, '\n')) {
      const std::size_t path = line.find(mark);
      if (path == line.npos || !contains_any(line.substr(0, path), {listening})) continue;
      line.remove_prefix(path + mark.size());
      const auto owner = parse_number<uid_t>(take_until(line, '/'));
      const auto launcher = parse_number<int>(take_until(line, '/'));
      if (owner && launcher) found.push_back({*owner, *launcher, std::string(line), is_relay});
    }
  }
  return found;
}

std::optional<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer)
                                                                        : std::nullopt;
}

}  // namespace upmi::launch
