// Plays seeded jobs of PMIx ranks through the real engine. See seeds.hpp for the command line.
#include "t/sim/dynamic/world.hpp"
#include "t/sim/seeds.hpp"

int main(int argc, char** argv) {
  using namespace upmi;
  const std::map<CauseKind, const char*> endings = {
      {CauseKind::none, "succeeded"},
      {CauseKind::failed, "failed"},
      {CauseKind::unfinalized, "left unfinalized"},
      {CauseKind::deserted, "deserted"},
      {CauseKind::starved, "came to a standstill"},
  };
  return sim::play_seeds({argv, argv + argc}, endings, [](std::uint64_t seed, bool traced) {
    return sim::dynamic::World(seed, traced).run().cause.kind;
  });
}
