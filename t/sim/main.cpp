// Plays seeded jobs through the real engine. See seeds.hpp for the command line.
#include "t/sim/seeds.hpp"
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
    {CauseKind::timeout, "timed out"},
    {CauseKind::interrupted, "were interrupted"},
};

}  // namespace

int main(int argc, char** argv) {
  return sim::play_seeds({argv, argv + argc}, endings, [](std::uint64_t seed, bool traced) {
    return sim::World(seed, traced).run().cause.kind;
  });
}
