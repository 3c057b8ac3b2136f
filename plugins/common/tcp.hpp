// Outgoing TCP connections, with deadlines.
#pragma once

#include <upmi/plugin.h>

#include <string>
#include <string_view>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/system.hpp"

namespace upmi::plugins {

// The host has answered, but nothing listens on the port.
struct ConnectionRefused : Failure {
  using Failure::Failure;
};

// Returns a non-blocking socket. `peer` names the other side in errors, which are UPMI_ELAUNCHER.
Descriptor connect_tcp(const std::string& host, int port, std::string_view peer,
                       upmi_deadline deadline);

}  // namespace upmi::plugins
