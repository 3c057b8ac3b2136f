// Finds out how ssh reaches the hosts, and chooses the LoginPolicy from that.
#pragma once

#include "server/broker/boot/login_policy.hpp"
#include "server/job/cluster.hpp"

namespace upmi::broker {

// For a launch on many hosts, this runs `ssh -G`, and blocks for up to 5 s. `may_regroup` is as in
// TreeOptions.
LoginPolicy choose_login_policy(const Cluster& cluster, bool may_regroup);

}  // namespace upmi::broker
