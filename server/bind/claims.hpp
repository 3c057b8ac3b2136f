// How one user's launches on a host learn which CPUs and GPUs the others have taken.
//
// A supervisor keeps its claim in a memfd, and announces that descriptor in the name of an abstract
// socket. The kernel removes both when the supervisor dies, so no claim is ever stale and no file
// is left. Anybody can announce anything, so a name is only a hint: readers open the memfd through
// /proc, and believe it only if it belongs to their own user.
#pragma once

#include <map>
#include <vector>

#include "libupmi/base/system.hpp"
#include "server/bind/plan.hpp"

namespace upmi::bind {

// The claims of this user's other launches that have the same UPMI_CLAIM_GROUP. A launch that this
// process runs inside is left out, since its claim is what this process has been given. Throws
// SystemError.
std::vector<Claim> read_other_claims();

// This process's claim, which is empty at first. All functions throw SystemError.
class OwnClaim {
 public:
  // While a turn lives, no other launch chooses its CPUs and GPUs.
  struct Turn {
    std::map<int, Descriptor> locks;  // By the pid of each claim's owner.
    bool timed_out = false;  // Another launch is stuck in its turn, and was not waited for.
  };

  OwnClaim();

  // Other turns take about a millisecond each.
  Turn take_turn() const;
  // Call this during a turn.
  void replace(const Claim& claim) const;

 private:
  Descriptor memory_;
  Descriptor announcement_;
};

}  // namespace upmi::bind
