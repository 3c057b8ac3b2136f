// The connector, version 1: how libupmi gets a connection of its own from upmi's launcher.
//
// PMI_FD can serve only one library at a time, and MPI libraries close it when they finalize. So a
// rank also inherits a datagram socket, at a fixed distance above PMI_FD, and this variable:
//
//   UPMI_CONNECTOR=<inode of that socket>.<namespace>.<rank>
//
// A client makes a pair of stream sockets, and sends one end in a datagram that holds the
// variable's value. The other end then works as PMI_FD does. Nothing comes back on the connector,
// which all ranks of a host share.
//
// On whichever connection it comes, a rank's Nth init joins the Nth of every other rank. So a
// client that uses the connector shares barriers and keys with one that uses PMI_FD.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "libupmi/base/text.hpp"

namespace upmi::wire::connector {

constexpr const char* variable = "UPMI_CONNECTOR";
constexpr int distance_from_pmi_fd = 10;

struct Address {
  ino_t socket = 0;
  int nspace = 0;
  int rank = 0;

  std::string text() const { return concat(socket, '.', nspace, '.', rank); }
};

inline std::optional<Address> parse(std::string_view text) {
  const auto socket = parse_number<ino_t>(take_until(text, '.'));
  const auto nspace = parse_number<int>(take_until(text, '.'));
  const auto rank = parse_number<int>(text);
  if (!socket || !nspace || !rank) return std::nullopt;
  return Address{*socket, *nspace, *rank};
}

}  // namespace upmi::wire::connector
