// The command line that the simulators share.
//
//   PROGRAM --seeds=N   plays seeds 1 to N, and stops at the first that fails
//   PROGRAM --seed=N    plays one, with a trace
#pragma once

#include <algorithm>
#include <cstdio>
#include <map>
#include <optional>
#include <span>

#include "libupmi/base/text.hpp"

namespace upmi::sim {

// `play(seed, traced)` returns how that seed ended, or throws if the oracle objects. `endings` has
// words for every way in which a seed can end. Returns the exit status.
template <class Ending, class Play>
int play_seeds(std::span<char*> words, const std::map<Ending, const char*>& endings, Play play) {
  std::string_view argument = words.size() == 2 ? words[1] : "";
  const std::string_view option = take_until(argument, '=');
  const auto number = parse_number<std::uint64_t>(argument);
  const bool traced = option == "--seed";
  if (!number || (!traced && option != "--seeds")) {
    std::fprintf(stderr, "usage: %s --seeds=COUNT | --seed=NUMBER\n", words[0]);
    return 2;
  }
  std::map<Ending, int> counts;
  for (std::uint64_t seed = traced ? *number : 1; seed <= *number; ++seed) {
    try {
      ++counts[play(seed, traced)];
    } catch (const std::exception& error) {
      std::puts(concat("seed ", seed, ": ", error.what()).c_str());
      if (!traced) std::puts(concat("replay it with: ", words[0], " --seed=", seed).c_str());
      return 1;
    }
  }
  if (traced) return 0;
  std::puts(concat("The oracle accepted all ", *number, ". Of these,").c_str());
  for (const auto& [ending, text] : endings) std::printf("%8d %s\n", counts[ending], text);
  // Scenarios that no longer reach some ending would prove less than they seem to.
  const bool varied = std::ranges::all_of(counts, [](auto count) { return count.second > 0; });
  return varied || *number < 10'000 ? 0 : 1;
}

}  // namespace upmi::sim
