// What a rank would have inherited from the launcher, had there been no login in between.
#pragma once

#include "server/broker/protocol.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::broker {

// On the root.
LoginEnvironment own_login_environment(const Cluster& cluster, const JobSpec& spec);

// On a remote broker: makes it that of this process, or of its ranks.
supervisor::Workplace adopt(const LoginEnvironment& login, const JobSpec& spec);

}  // namespace upmi::broker
