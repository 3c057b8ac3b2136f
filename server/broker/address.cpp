#include "server/broker/address.hpp"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <functional>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/net/ports.hpp"

namespace upmi::broker {
namespace {

constexpr std::size_t most_addresses = 8;

std::string list_choices(Reach reach) {
  std::string choices;
  for (const net::Address& each : net::own_addresses()) {
    if (each.is_loopback() && reach == Reach::elsewhere) continue;
    append(choices, choices.empty() ? "" : ", ", each.interface, " (", each.text(), ')');
  }
  return choices.empty() ? "none" : printable(choices);
}

std::string tcp_prefix(const net::Address& address) {
  return concat("tcp://", address.text(), ':');
}

// An abstract socket has no file to leave behind, and no directory to depend on.
Listener listen_on_unix_socket() {
  std::uint64_t number = 0;
  check(getrandom(&number, sizeof number, 0), "name a socket");
  const std::string name = concat("upmi-", number);
  sockaddr_un address{AF_UNIX};
  name.copy(address.sun_path + 1, name.size());
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  Descriptor socket(
      check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket"));
  check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), size), "name a socket");
  check(listen(socket.get(), SOMAXCONN), "listen on a socket");
  return {std::move(socket), "ipc://@" + name};
}

}  // namespace

std::vector<net::Address> choose_addresses(const TreeOptions& options, Reach reach) {
  const std::string& wanted = options.network.interface;
  if (reach == Reach::this_host && !options.tcp && wanted.empty()) return {};
  std::vector<net::Address> chosen;
  if (!wanted.empty()) {
    const auto found = net::find_address(wanted);
    if (!found) {
      throw std::runtime_error(concat("no address on interface ", quote(wanted), "; this host has ",
                                      list_choices(reach),
                                      ", so choose among those with --interface"));
    }
    chosen = {*found};
  } else {
    chosen = net::own_addresses();
    if (chosen.empty()) {
      throw std::runtime_error("this host has no network address; bring up an interface");
    }
    const auto routable = std::stable_partition(chosen.begin(), chosen.end(),
                                                std::mem_fn(&net::Address::is_loopback));
    if (reach == Reach::this_host || routable == chosen.end()) {
      chosen.resize(1);
    } else {
      chosen.erase(chosen.begin(), routable);
    }
  }
  if (chosen.front().is_loopback() && reach == Reach::elsewhere) {
    throw std::runtime_error(concat("other hosts cannot reach the loopback interface ",
                                    quote(chosen.front().interface),
                                    "; choose another with --interface"));
  }
  return chosen;
}

std::vector<Listener> listen_on(const std::vector<net::Address>& addresses, PortRange ports) {
  std::vector<Listener> listeners;
  if (addresses.empty()) listeners.push_back(listen_on_unix_socket());
  std::vector<net::Address> sorted = addresses;
  net::sort_by_likelihood(sorted);
  std::exception_ptr first_failure;
  for (const net::Address& address : sorted) {
    if (listeners.size() == most_addresses) break;
    try {
      net::BoundPort port = net::listen_on(address, ports);
      listeners.push_back({std::move(port.socket), concat(tcp_prefix(address), port.number)});
    } catch (const std::runtime_error&) {
      // Its ports may be taken, and an IPv6 address is listed before it can be used.
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  if (listeners.empty()) std::rethrow_exception(first_failure);
  return listeners;
}

std::vector<std::string> without_own_addresses(std::vector<std::string> endpoints) {
  if (endpoints.size() < 2) return endpoints;
  std::vector<std::string> others = endpoints;
  for (const net::Address& own : net::own_addresses()) {
    std::erase_if(others,
                  [&](const std::string& each) { return each.starts_with(tcp_prefix(own)); });
  }
  return others.empty() ? endpoints : others;
}

std::string network_id() {
  static const std::string id = [] {
    struct stat network {};
    if (stat("/proc/self/ns/net", &network) != 0) return host_name();
    return concat(trim(read_file("/proc/sys/kernel/random/boot_id")), '/', network.st_ino);
  }();
  return id;
}

}  // namespace upmi::broker
