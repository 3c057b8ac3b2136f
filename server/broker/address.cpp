#include "server/broker/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::broker {
namespace {

// An IP address is its 4 or 16 bytes, in network order.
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

struct Candidate {
  std::string interface;
  std::string ip;

  bool is_loopback() const {
    return ip.size() == 4 ? ip[0] == 127 : ip == std::string(15, '\0') + '\1';
  }
};

// IPv4 comes first.
std::vector<Candidate> own_addresses() {
  ifaddrs* first = nullptr;
  check(getifaddrs(&first), "list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Candidate> found;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    std::string ip = bytes_of(each->ifa_addr);
    if (!ip.empty() && (each->ifa_flags & IFF_UP) != 0)
      found.push_back({each->ifa_name, std::move(ip)});
  }
  std::stable_partition(found.begin(), found.end(),
                        [](const Candidate& each) { return each.ip.size() == 4; });
  return found;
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

std::vector<std::string> addresses_of_own_name() {
  addrinfo* first = nullptr;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  if (getaddrinfo(host_name().c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<std::string> ips;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    ips.push_back(bytes_of(each->ai_addr));
  }
  return ips;
}

std::string default_route_interface() {
  const std::string table = read_file("/proc/net/route");
  for (std::string_view line : split(table, '\n')) {
    const std::string_view interface = take_until(line, '\t');
    if (line.starts_with("00000000\t")) return std::string(interface);
  }
  return {};
}

// The address that the host's name stands for, else the one on its default route, else any.
Candidate likeliest(const std::vector<Candidate>& candidates) {
  if (candidates.size() == 1) return candidates.front();
  for (const std::string& ip : addresses_of_own_name()) {
    for (const Candidate& each : candidates) {
      if (each.ip == ip) return each;
    }
  }
  const std::string routed = default_route_interface();
  for (const Candidate& each : candidates) {
    if (each.interface == routed) return each;
  }
  return candidates.front();
}

Candidate on_interface(const std::vector<Candidate>& all, const std::string& wanted) {
  std::string known;
  for (const Candidate& each : all) {
    if (each.interface == wanted || in_network(each.ip, wanted)) return each;
    if (known.find(concat(' ', each.interface, ',')) == std::string::npos) {
      append(known, ' ', each.interface, ',');
    }
  }
  throw std::runtime_error(concat("no address on interface ", quote(wanted), "; this host has",
                                  printable(known), " so give --interface one of them or a CIDR"));
}

Candidate choose_ip(const TreeOptions& options, Reach reach) {
  std::vector<Candidate> all = own_addresses();
  if (!options.interface.empty()) return on_interface(all, options.interface);
  const auto routable = std::stable_partition(
      all.begin(), all.end(), [](const Candidate& each) { return each.is_loopback(); });
  if (all.empty())
    throw std::runtime_error("this host has no network address; bring up an interface");
  if (reach == Reach::this_host || routable == all.end()) return all.front();
  return likeliest({routable, all.end()});
}

}  // namespace

Address choose_address(const TreeOptions& options, Reach reach) {
  if (reach == Reach::this_host && !options.tcp && options.interface.empty()) {
    // An abstract socket has no file to leave behind, and no directory to depend on.
    std::uint64_t name = 0;
    check(getrandom(&name, sizeof name, 0), "name a socket");
    return {concat("ipc://@upmi-", name), true};
  }
  const Candidate chosen = choose_ip(options, reach);
  if (chosen.is_loopback() && reach == Reach::elsewhere) {
    throw std::runtime_error(concat("other hosts cannot reach the loopback interface ",
                                    quote(chosen.interface), "; choose another with --interface"));
  }
  const bool ipv6 = chosen.ip.size() > 4;
  char text[INET6_ADDRSTRLEN];
  inet_ntop(ipv6 ? AF_INET6 : AF_INET, chosen.ip.data(), text, sizeof text);
  return {concat("tcp://", ipv6 ? "[" : "", text, ipv6 ? "]" : "", ":*"), chosen.is_loopback()};
}

std::string network_id() {
  struct stat network {};
  stat("/proc/self/ns/net", &network);
  return concat(trim(read_file("/proc/sys/kernel/random/boot_id")), '/', network.st_ino);
}

}  // namespace upmi::broker
