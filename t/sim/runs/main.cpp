// Plays one launch with restarts, for each seed. See seeds.hpp for the command line.
#include "t/sim/runs/launcher.hpp"
#include "t/sim/seeds.hpp"

int main(int argc, char** argv) {
  using upmi::sim::LaunchEnd;
  const std::map<LaunchEnd, const char*> endings = {
      {LaunchEnd::succeeded, "succeeded at the first attempt"},
      {LaunchEnd::restarted, "succeeded after a restart on the same hosts"},
      {LaunchEnd::replaced_lost_host, "succeeded after a spare had replaced a lost host"},
      {LaunchEnd::replaced_blamed_host, "succeeded after a spare had replaced a blamed host"},
      {LaunchEnd::replaced_unhealthy_host,
       "succeeded after a spare had replaced an unhealthy host"},
      {LaunchEnd::out_of_restarts, "had no restart left"},
      {LaunchEnd::out_of_hosts, "had no spare left"},
      {LaunchEnd::final_status, "ended with a final status"},
      {LaunchEnd::stopped, "were ended by a signal or by --timeout"},
  };
  return upmi::sim::play_seeds({argv, argv + argc}, endings, [](std::uint64_t seed, bool traced) {
    upmi::sim::Stage stage(seed, traced);
    return upmi::sim::RestartLauncher(stage).play();
  });
}
