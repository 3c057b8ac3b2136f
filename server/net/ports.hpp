// TCP ports, within the range that a firewall lets through.
#pragma once

#include <optional>
#include <string_view>

#include "libupmi/base/system.hpp"
#include "server/job/spec.hpp"
#include "server/net/interfaces.hpp"

namespace upmi::net {

// "50000-50100", or "50000:50100" as Hydra has it. "0-0" stands for any port.
std::optional<PortRange> parse_port_range(std::string_view text);

struct BoundPort {
  Descriptor socket;
  int number = 0;
};

// Throws std::runtime_error, which says what to do.
BoundPort listen_on(const Address& address, PortRange range);

// Keeps a port free on all addresses, for a program that will bind it with SO_REUSEADDR. While the
// socket is open, neither the kernel nor another upmi chooses that port. Throws like listen_on().
BoundPort reserve_port(PortRange range);

}  // namespace upmi::net
