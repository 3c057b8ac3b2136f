// The transport over ZeroMQ, with CURVE: a ROUTER socket for the children and a DEALER to the
// parent.
#pragma once

#include <memory>

#include "server/broker/transport.hpp"
#include "server/io/loop.hpp"

namespace upmi::broker {

std::unique_ptr<Transport> make_zmq_transport(io::Loop& loop);

}  // namespace upmi::broker
