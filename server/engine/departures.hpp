// Which barriers can no longer complete, and because of whom.
#pragma once

#include <map>
#include <optional>

#include "server/engine/messages.hpp"

namespace upmi::engine {

// For each namespace and protocol only two departures are kept. So a million ranks that finish
// cost each link a few messages.
//
// Nothing is lost by that, because every barrier holds every rank of its namespace, and all ranks
// pass the barriers in one order. Any one missing rank dooms a barrier, no matter which.
//
// - A rank that is gone for good misses one barrier and all that follow. The earliest such
//   departure therefore dooms whatever a later one does.
// - A rank that finalizes misses the rest of its generation, but may be back for the next. To get
//   to that generation it has finalized all earlier ones too. The finalize in the latest generation
//   therefore dooms whatever an earlier one does.
//
// A barrier over only some of the ranks would break this argument.
class Departures {
 public:
  // Returns whether it replaces the one of its kind, and so has to be passed on.
  bool note(const Departure& departure) {
    Known& known = namespaces_[{departure.missed.nspace, departure.missed.protocol}];
    std::optional<Departure>& slot = departure.for_good ? known.for_good : known.finalized;
    const bool news =
        !slot || (departure.for_good ? departure.missed < slot->missed
                                     : departure.missed.generation > slot->missed.generation);
    if (news) slot = departure;
    return news;
  }

  // The rank that dooms a barrier in which another rank waits now, if there is one.
  //
  // For a finalize, the barrier's number does not matter. A rank finalizes only after the release
  // of its last barrier. The judge sent that release down to all hosts before it heard of the
  // finalize, and links keep their order. So whoever still waits in that generation is in a barrier
  // that the rank never entered.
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
