// What one seed asks of the bootstrap, and what must then come of it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/job/cluster.hpp"
#include "t/sim/random.hpp"

namespace upmi::sim {

enum class Way : std::uint8_t { ssh, srun, outer_launcher };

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
  explicit BootScenario(Random& random);
  std::string describe() const;

  Way way;
  int brokers;
  TreeOptions options;
  Duration network_latency;
  Duration login_latency;  // The most that any login has. Each has its own.
  bool jump_host;
  int strangers;
  Mishap mishap;
  int victim;
  Duration strikes_after;  // From the victim's start, for a mishap that can come at any time.
};

// How a launch with that mishap ends.
const std::map<Mishap, const char*>& mishap_words();

// All names are equally long, so that none is part of another.
std::string simulated_host(int broker);

struct BootOutcome {
  std::optional<std::string> failure;  // What the user is told.
  Duration failed_after{};
  int brokers_up = 0;
  std::optional<int> left_running;
};

// The oracle. Throws std::runtime_error with its complaint.
void check_outcome(const BootScenario& scenario, const BootOutcome& outcome);

}  // namespace upmi::sim
