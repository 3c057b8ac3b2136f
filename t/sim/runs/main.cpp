// Plays two runs on one tree, for each seed. See seeds.hpp for the command line.
#include "t/sim/runs/two_runs.hpp"
#include "t/sim/seeds.hpp"

int main(int argc, char** argv) {
  using upmi::sim::LeafFate;
  const std::map<LeafFate, const char*> endings = {
      {LeafFate::unharmed, "kept all their hosts"},
      {LeafFate::killed, "had a leaf killed"},
      {LeafFate::held_up, "dropped a leaf that was held up"},
  };
  return upmi::sim::play_seeds({argv, argv + argc}, endings, [](std::uint64_t seed, bool traced) {
    return upmi::sim::TwoRuns(seed, traced).play();
  });
}
