#include "server/net/interfaces.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::net {
namespace {

std::string bytes_of(const sockaddr* address) {
  if (address != nullptr && address->sa_family == AF_INET) {
    return {reinterpret_cast<const char*>(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr),
            4};
  }
  if (address != nullptr && address->sa_family == AF_INET6) {
    const in6_addr& ip = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
    // A link-local address means nothing without the reader's name for the link.
    if (!IN6_IS_ADDR_LINKLOCAL(&ip)) return {reinterpret_cast<const char*>(&ip), 16};
  }
  return {};
}

std::string digits_of(const std::string& ip) {
  char digits[INET6_ADDRSTRLEN];
  return inet_ntop(ip.size() > 4 ? AF_INET6 : AF_INET, ip.data(), digits, sizeof digits);
}

bool in_network(const std::string& ip, std::string_view cidr) {
  const std::string text(take_until(cidr, '/'));
  char network[16];
  if (inet_pton(ip.size() == 4 ? AF_INET : AF_INET6, text.c_str(), network) != 1) return false;
  const auto bits = cidr.empty() ? 8 * ip.size() : parse_number<std::size_t>(cidr);
  if (!bits || *bits > 8 * ip.size()) return false;
  for (std::size_t bit = 0; bit < *bits; ++bit) {
    if (((ip[bit / 8] ^ network[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

std::string default_route_interface() {
  const std::string table = read_file("/proc/net/route");
  for (std::string_view line : split(table, '\n')) {
    const std::string_view interface = take_until(line, '\t');
    if (line.starts_with("00000000\t")) return std::string(interface);
  }
  return {};
}

}  // namespace

bool Address::is_loopback() const {
  return ip.size() == 4 ? ip[0] == 127 : ip == std::string(15, '\0') + '\1';
}

std::string Address::text() const {
  return ip.size() > 4 ? concat('[', digits_of(ip), ']') : digits_of(ip);
}

std::string Address::cidr() const { return concat(digits_of(ip), '/', prefix); }

std::vector<Address> own_addresses() {
  ifaddrs* first = nullptr;
  check(getifaddrs(&first), "list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Address> found;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    std::string ip = bytes_of(each->ifa_addr);
    if (ip.empty() || (each->ifa_flags & IFF_UP) == 0) continue;
    int prefix = 0;
    for (const unsigned char byte : bytes_of(each->ifa_netmask)) prefix += std::popcount(byte);
    found.push_back({each->ifa_name, std::move(ip), (each->ifa_flags & IFF_RUNNING) != 0, prefix});
  }
  std::stable_partition(found.begin(), found.end(),
                        [](const Address& each) { return each.ip.size() == 4; });
  return found;
}

bool is_network(std::string_view cidr) { return is_in_network(cidr, cidr); }

bool is_in_network(std::string_view address, std::string_view cidr) {
  const std::string text(address.substr(0, address.find('/')));
  const bool ipv6 = text.find(':') != std::string::npos;
  std::string ip(ipv6 ? 16 : 4, '\0');
  return inet_pton(ipv6 ? AF_INET6 : AF_INET, text.c_str(), ip.data()) == 1 && in_network(ip, cidr);
}

std::optional<Address> find_address(const std::string& name_or_cidr) {
  for (const Address& each : own_addresses()) {
    if (each.interface == name_or_cidr || in_network(each.ip, name_or_cidr)) return each;
  }
  return std::nullopt;
}

bool is_loopback_up() {
  const Descriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{.ifr_ifrn = {"lo"}};
  return ioctl(probe.get(), SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_UP) != 0;
}

std::vector<std::string> addresses_named(const std::string& name) {
  addrinfo* first = nullptr;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  if (getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<std::string> ips;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    ips.push_back(bytes_of(each->ai_addr));
  }
  return ips;
}

bool names_own_network(const std::string& name) {
  const std::vector<std::string> named = addresses_named(name);
  return std::ranges::any_of(own_addresses(), [&](const Address& each) {
    return !each.is_loopback() && std::ranges::count(named, each.ip) > 0;
  });
}

void sort_by_likelihood(std::vector<Address>& addresses) {
  if (addresses.size() < 2) return;
  const std::vector<std::string> named = addresses_named(host_name());
  const std::string routed = default_route_interface();
  std::ranges::stable_sort(addresses, {}, [&](const Address& each) {
    const bool is_named = std::ranges::count(named, each.ip) > 0;
    return std::tuple(!each.has_carrier, !is_named, each.interface != routed);
  });
}

}  // namespace upmi::net
