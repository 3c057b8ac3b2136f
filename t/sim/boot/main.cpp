// Plays seeded launches through the real bootstrap. See seeds.hpp for the command line.
#include "t/sim/boot/launch.hpp"
#include "t/sim/seeds.hpp"

int main(int argc, char** argv) {
  return upmi::sim::play_seeds(
      {argv, argv + argc}, upmi::sim::mishap_words(),
      [](std::uint64_t seed, bool traced) { return upmi::sim::Launch(seed, traced).run(); });
}
