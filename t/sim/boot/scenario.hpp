// What one seed asks of the bootstrap, and what must then come of it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/broker/boot/login_policy.hpp"
#include "server/job/cluster.hpp"
#include "t/sim/boot/costs.hpp"
#include "t/sim/random.hpp"

namespace upmi::sim {

enum class Way : std::uint8_t { ssh, srun, outer_launcher };

// What becomes of a login that a relay makes.
enum class PeerLogins : std::uint8_t { work, are_refused, hang, some_are_refused };

// What befalls the victim.
enum class Mishap : std::uint8_t {
  none,
  no_address,
  firewall,
  own_key_damaged,
  parents_key_damaged,
  silence,
  // The rest need a login. An outer launcher deals with a broker that dies.
  login_refused,
  login_lost,
  killed,
};

struct BootScenario {
  // A healthy launch over ssh.
  BootScenario() = default;
  explicit BootScenario(Random& random);
  std::string describe() const;

  Way way = Way::ssh;
  int brokers = 2;
  TreeOptions options;
  Duration network_latency = std::chrono::microseconds{100};
  // The most that any login has. Each has its own.
  Duration login_latency = std::chrono::microseconds{100};
  bool jump_host = false;
  int strangers = 0;
  Mishap mishap = Mishap::none;
  int victim = -1;
  Duration strikes_after{};  // From the victim's start, for a mishap that can come at any time.
  broker::LoginPolicy policy;
  PeerLogins peer_logins = PeerLogins::work;
  LoginCosts costs;
};

// How a launch with that mishap ends.
const std::map<Mishap, const char*>& mishap_words();

// All names are equally long, so that none is part of another.
std::string simulated_host(int broker);

struct BootOutcome {
  std::optional<std::string> failure;  // What the user is told.
  Duration failed_after{};
  Duration up_after{};  // When the last broker came up.
  int brokers_up = 0;
  int own_logins = 0;              // Of the root, that got through.
  std::size_t most_under_way = 0;  // Of the root's logins, at one time.
  std::optional<int> left_running;
};

// The oracle. Throws std::runtime_error with its complaint.
void check_outcome(const BootScenario& scenario, const BootOutcome& outcome);

}  // namespace upmi::sim
