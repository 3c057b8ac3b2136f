// Plays seeded launches through the real bootstrap. See seeds.hpp for the command line.
//
//   boot-sim --hosts=N   prints what a launch over ssh on N hosts costs the launcher instead
#include <cstdio>
#include <stdexcept>
#include <utility>

#include "t/sim/boot/launch.hpp"
#include "t/sim/seeds.hpp"

namespace upmi::sim {
namespace {

using namespace std::chrono_literals;

// The CPU times and the memory were measured on x86-64. The slow client is OpenSSH 9.2 with its
// default key exchange, sntrup761. The quick one is 9.2 with curve25519, and close to 10.5.
constexpr Duration slow_client_cpu = 100ms;
constexpr Duration quick_client_cpu = 15ms;
constexpr LoginCosts usual_costs{.wait = 1s, .opening_cpu = 210us, .line_cpu = 40us, .cores = 16};
constexpr int client_kib = 1376;  // Its private memory and page tables.
constexpr int descriptors_per_login = 3;

BootOutcome launch_on(int hosts, broker::LoginPolicy policy, PeerLogins peers, Duration cpu) {
  BootScenario scenario;
  scenario.brokers = hosts + 1;
  scenario.policy = policy;
  scenario.peer_logins = peers;
  scenario.costs = usual_costs;
  scenario.costs.client_cpu = cpu;
  // So that a launch with no limit on its logins gets through.
  scenario.options.connect_timeout = 5min;
  Launch launch(scenario);
  launch.run();
  return launch.outcome();
}

int print_costs(int hosts) try {
  struct Row {
    const char* name;
    broker::LoginPolicy policy;
    PeerLogins peers = PeerLogins::work;
  };
  const Row rows[] = {
      {"32 at a time", {.at_a_time = 32}},
      {"128 at a time", {}},
      {"All at once", {.at_a_time = SIZE_MAX}},
      {"Relays", {.relays_above = 0}},
      {"Relays that cannot log in", {.relays_above = 0}, PeerLogins::are_refused},
  };
  std::puts(
      "| Logins | Time, 15 ms a client | Time, 100 ms a client | Launcher's logins | Their MiB |"
      " Descriptors |\n|---|--:|--:|--:|--:|--:|");
  for (const auto& [name, policy, peers] : rows) {
    const BootOutcome quick = launch_on(hosts, policy, peers, quick_client_cpu);
    const BootOutcome slow = launch_on(hosts, policy, peers, slow_client_cpu);
    const auto seconds = [](Duration time) { return std::chrono::duration<double>(time).count(); };
    std::printf("| %s | %.1f s | %.1f s | %d | %d | %d |\n", name, seconds(quick.up_after),
                seconds(slow.up_after), slow.own_logins, slow.own_logins * client_kib / 1024,
                slow.own_logins * descriptors_per_login);
  }
  return 0;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}

}  // namespace
}  // namespace upmi::sim

int main(int argc, char** argv) {
  std::string_view argument = argc == 2 ? argv[1] : "";
  if (upmi::take_until(argument, '=') == "--hosts") {
    const int hosts = upmi::parse_number<int>(argument).value_or(0);
    if (hosts > 0) return upmi::sim::print_costs(hosts);
  }
  return upmi::sim::play_seeds(
      {argv, argv + argc}, upmi::sim::mishap_words(),
      [](std::uint64_t seed, bool traced) { return upmi::sim::Launch(seed, traced).run(); });
}
