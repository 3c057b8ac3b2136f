// sim --seeds=N   plays the jobs of seeds 1 to N, and stops at the first that fails
// sim --seed=N    plays one, with a trace
#include <algorithm>
#include <cstdio>
#include <map>

#include "t/sim/world.hpp"

namespace {

using namespace upmi;

// Every way in which a simulated job can end.
const std::map<CauseKind, const char*> endings = {
    {CauseKind::none, "succeeded"},
    {CauseKind::aborted, "aborted"},
    {CauseKind::failed, "failed"},
    {CauseKind::unfinalized, "left unfinalized"},
    {CauseKind::deserted, "deserted"},
    {CauseKind::starved, "starved"},
    {CauseKind::protocol, "broke the protocol"},
    {CauseKind::failed_after_finalize, "failed after finalizing"},
    {CauseKind::host_lost, "lost a host"},
    {CauseKind::interrupted, "were interrupted"},
};

std::optional<Verdict> play(std::uint64_t seed, bool traced, const char* program) {
  try {
    return sim::World(seed, traced).run();
  } catch (const std::exception& error) {
    std::puts(concat("seed ", seed, ": ", error.what()).c_str());
    if (!traced) std::puts(concat("replay it with: ", program, " --seed=", seed).c_str());
    return std::nullopt;
  }
}

bool play_all(std::uint64_t seeds, const char* program) {
  std::map<CauseKind, int> counts;
  for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
    const auto verdict = play(seed, false, program);
    if (!verdict) return false;
    ++counts[verdict->cause.kind];
  }
  for (const auto& [kind, words] : endings) std::printf("%8d %s\n", counts[kind], words);
  // Scenarios that no longer reach some ending would prove less than they seem to.
  const bool varied =
      std::all_of(counts.begin(), counts.end(), [](auto n) { return n.second > 0; });
  return varied || seeds < 10'000;
}

}  // namespace

int main(int argc, char** argv) {
  std::string_view argument = argc == 2 ? argv[1] : "";
  const std::string_view option = take_until(argument, '=');
  const auto number = parse_number<std::uint64_t>(argument);
  if (number && option == "--seed") return play(*number, true, argv[0]) ? 0 : 1;
  if (number && option == "--seeds") return play_all(*number, argv[0]) ? 0 : 1;
  std::fputs("usage: sim --seeds=COUNT | --seed=NUMBER\n", stderr);
  return 2;
}
