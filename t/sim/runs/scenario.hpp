// What a seed decides about one launch with restarts: its hosts, its options and its faults.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/job/cluster.hpp"
#include "server/job/verdict.hpp"
#include "t/sim/random.hpp"

namespace upmi::sim {

// How the ranks of one attempt behave. Each works, enters a barrier, finalizes and exits.
struct AttemptPlan {
  Duration work{};
  std::optional<int> culprit;  // This rank never reaches the barrier.
  std::optional<Exit> exit;    // The culprit's. Empty: it hangs.
  Duration fails_after{};
};

struct HostPlan {
  Host host;
  bool fails_ranks = false;  // Each rank that starts here exits with bad_host_status.
  // Its health check fails before this attempt, and before every later one.
  std::optional<int> unhealthy_from;
  bool check_hangs = false;  // That is how the check fails.
};

constexpr int bad_host_status = 5;

enum class Blow : std::uint8_t {
  kill,             // The broker is killed. Its front kills the ranks, and the host stays up.
  crash,            // The host goes down without a word.
  cut_off,          // Nothing gets in or out any more, and the host runs on.
  cut_off_subtree,  // The same befalls each host below it, at moments of their own.
  cut_off_rack,     // The host and those below it now reach only each other.
  hold_up,          // The broker's loop stops for a while, and its pacemaker beats on.
  stop,             // The pacemaker stops too.
  signal,           // The launcher gets SIGTERM.
};

// The launcher's *steps* are each start of a run, each end of a run and each new tree. A strike is
// timed from a step, so that the short moments between runs are hit as often as the long ones.
struct Strike {
  Blow blow = Blow::kill;
  int host = 0;  // An index of RestartScenario::hosts.
  int step = 0;
  Duration delay{};
  Duration length{};  // Of a hold-up.
};

struct RestartScenario {
  explicit RestartScenario(Random& random);

  std::string describe() const;

  std::vector<HostPlan> hosts;  // The spares come last.
  int needed_hosts = 0;
  int slots = 0;  // Of each host, except that a spare may have fewer.
  TreeOptions options;
  Job job;
  Duration latency{};
  bool ranks_ignore_sigterm = false;
  std::vector<AttemptPlan> attempts;
  std::vector<Strike> strikes;

 private:
  void choose_hosts(Random& random);
  void choose_options(Random& random);
  AttemptPlan choose_attempt(Random& random) const;
  void add_strikes(Random& random);
};

}  // namespace upmi::sim
