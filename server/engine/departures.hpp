// Which barriers can no longer complete, and because of whom.
#pragma once

#include <map>
#include <optional>

#include "server/engine/messages.hpp"

namespace upmi::engine {

// Two departures say all there is to know about a namespace: the earliest one for good, and the
// latest finalize. So a million ranks that finish cost each link a few messages.
class Departures {
 public:
  // False if it dooms no barrier that was not doomed before.
  bool note(const Departure& departure) {
    Known& known = namespaces_[{departure.missed.nspace, departure.missed.protocol}];
    std::optional<Departure>& slot = departure.for_good ? known.for_good : known.finalized;
    const bool news =
        !slot || (departure.for_good ? departure.missed < slot->missed
                                     : departure.missed.generation > slot->missed.generation);
    if (news) slot = departure;
    return news;
  }

  // For a barrier in which a rank waits now. A release is never overtaken by a finalize that
  // followed it, so a finalize dooms every wait that is left in its generation.
  std::optional<int> deserter_of(const BarrierId& barrier) const {
    const Known* known = find(barrier);
    if (known != nullptr && known->finalized &&
        barrier.generation <= known->finalized->missed.generation) {
      return known->finalized->rank;
    }
    return gone_before(barrier);
  }

  // Leaves out ranks that finalized, for a barrier in which a rank may or may not be waiting.
  std::optional<int> gone_before(const BarrierId& barrier) const {
    const Known* known = find(barrier);
    if (known != nullptr && known->for_good && known->for_good->missed <= barrier) {
      return known->for_good->rank;
    }
    return std::nullopt;
  }

 private:
  struct Known {
    std::optional<Departure> for_good;
    std::optional<Departure> finalized;
  };

  const Known* find(const BarrierId& barrier) const {
    const auto found = namespaces_.find({barrier.nspace, barrier.protocol});
    return found == namespaces_.end() ? nullptr : &found->second;
  }

  std::map<std::pair<int, Protocol>, Known> namespaces_;
};

}  // namespace upmi::engine
