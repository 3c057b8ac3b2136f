// This host's IP addresses.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace upmi::net {

struct Address {
  std::string interface;
  std::string ip;  // Its 4 or 16 bytes, in network order.
  bool has_carrier = true;
  int prefix = 0;  // The bits that name its network.

  static Address loopback() { return {"lo", {127, 0, 0, 1}}; }

  bool is_loopback() const;
  // As in a URL: an IPv6 address has brackets.
  std::string text() const;
  // "10.1.0.5/16".
  std::string cidr() const;
};

// Those of interfaces that are up. IPv4 comes first.
std::vector<Address> own_addresses();

bool is_loopback_up();

// The `ip` of each address that a name stands for. It may ask the name service.
std::vector<std::string> addresses_named(const std::string& name);

// Whether the name stands for one of this host's addresses, and not for loopback. It may ask the
// name service.
bool names_own_network(const std::string& name);

bool is_network(std::string_view cidr);
// Whether the address that `address` begins with, before any "/", lies in that network.
bool is_in_network(std::string_view address, std::string_view cidr);

// The first on the interface of that name, or in that network (10.1.0.0/16).
std::optional<Address> find_address(const std::string& name_or_cidr);

// Puts first the address that the host's name stands for, and then the one on its default route.
void sort_by_likelihood(std::vector<Address>& addresses);

}  // namespace upmi::net
