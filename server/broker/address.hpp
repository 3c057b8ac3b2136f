// Chooses where a broker listens.
#pragma once

#include <cstdint>
#include <string>

#include "server/job/cluster.hpp"

namespace upmi::broker {

// Where the other brokers are.
enum class Reach : std::uint8_t {
  this_host,
  // The launcher says that they are on other hosts, which may yet be one machine.
  probably_elsewhere,
  elsewhere,
  last = elsewhere,
};

struct Address {
  std::string endpoint;  // For zmq_bind().
  bool is_local = false;
};

// Throws std::runtime_error, which says what to do.
Address choose_address(const TreeOptions& options, Reach reach);

// The same for all processes that share a loopback interface.
std::string network_id();

}  // namespace upmi::broker
