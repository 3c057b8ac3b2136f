// Carries the launcher's environment, directory and umask to a broker that came through a login.
#pragma once

#include "server/broker/protocol.hpp"

namespace upmi::broker {

LoginEnvironment own_login_environment();

// Takes on all but the directory. Returns that, unless no program depends on it.
std::string adopt(const LoginEnvironment& login, const JobSpec& spec);

}  // namespace upmi::broker
