// Carries the launcher's environment, directory and umask to a broker that came through a login.
#pragma once

#include "server/broker/protocol.hpp"

namespace upmi::broker {

Surroundings own_surroundings();

// Takes on all but the directory. Returns that, unless no program depends on it.
std::string adopt(const Surroundings& surroundings, const JobSpec& spec);

}  // namespace upmi::broker
