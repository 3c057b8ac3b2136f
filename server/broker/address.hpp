// Chooses where a broker listens.
#pragma once

#include <string>

#include "server/broker/position.hpp"

namespace upmi::broker {

struct Address {
  std::string endpoint;  // For zmq_bind().
  bool is_local = false;
};

// Throws std::runtime_error, which says what to do.
Address choose_address(const TreeOptions& options, Reach reach);

// The same for all processes that share a loopback interface.
std::string network_id();

}  // namespace upmi::broker
