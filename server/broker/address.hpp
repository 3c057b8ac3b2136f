// Chooses where a broker listens.
#pragma once

#include <string>
#include <vector>

#include "libupmi/base/system.hpp"
#include "server/broker/position.hpp"
#include "server/net/interfaces.hpp"

namespace upmi::broker {

// None if a Unix socket will do. Throws std::runtime_error, which says what to
// do.
std::vector<net::Address> choose_addresses(const TreeOptions& options, Reach reach);

struct Listener {
  Descriptor socket;
  std::string endpoint;  // As ZeroMQ writes it.
};

// One for each of those addresses that can be had, the likeliest first; or else the Unix socket.
std::vector<Listener> listen_on(const std::vector<net::Address>& addresses, PortRange ports);

// Leaves out the endpoints that would lead back to this host, such as those of Docker's bridge,
// which has the same address everywhere.
std::vector<std::string> without_own_addresses(std::vector<std::string> endpoints);

// The same for all processes that share a loopback interface.
std::string network_id();

}  // namespace upmi::broker
