// How many logins the root makes at a time, and whether other hosts make some for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace upmi::broker {

struct LoginPolicy {
  // A stock sshd, such as that of a jump host, starts to turn logins away at the tenth.
  static constexpr std::size_t fewest_at_a_time = 8;

  // The root's own logins that have not yet brought a greeting. An ssh client uses up to 100 ms of
  // CPU, so that many more would time out on a small machine. 128 is also ssh-agent's backlog.
  std::size_t at_a_time = 128;
  // A launch that has to log in to more hosts than this uses relays: see greeting.hpp.
  std::size_t relays_above = SIZE_MAX;
  std::size_t hosts_per_relay = 64;

  // A bound on the logins that the root itself keeps open, as long as every relay works.
  std::size_t most_own_logins(std::size_t hosts) const {
    if (hosts <= relays_above) return hosts;
    return std::min(hosts, 2 * (at_a_time + hosts / hosts_per_relay));
  }
};

}  // namespace upmi::broker
