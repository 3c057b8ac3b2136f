// Plays seeded launches through the real bootstrap. See seeds.hpp for the command line.
#include "t/sim/boot/launch.hpp"
#include "t/sim/seeds.hpp"

int main(int argc, char** argv) {
  using upmi::sim::Mishap;
  const std::map<Mishap, const char*> endings = {
      {Mishap::none, "came up"},
      {Mishap::no_address, "had a host with no address"},
      {Mishap::firewall, "met a firewall"},
      {Mishap::own_key_damaged, "had a child's key damaged"},
      {Mishap::parents_key_damaged, "had a parent's key damaged"},
      {Mishap::silence, "had a host fall silent"},
      {Mishap::login_refused, "were refused a login"},
      {Mishap::login_lost, "lost a login"},
      {Mishap::killed, "had a broker killed"},
  };
  return upmi::sim::play_seeds({argv, argv + argc}, endings, [](std::uint64_t seed, bool traced) {
    return upmi::sim::Launch(seed, traced).run();
  });
}
