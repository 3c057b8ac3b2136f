// One host's part in a look: has its own ranks looked at, and merges its children's sightings.
//
// Unlike the reducer's rounds, a look has deadlines and goes on without whoever misses them. They
// are in real time, since the user may ask about a job that is suspended.
#pragma once

#include <map>
#include <set>

#include "server/engine/roster.hpp"
#include "server/engine/tree_shape.hpp"

namespace upmi::engine {

class Lookout {
 public:
  Lookout(const TreeShape& tree, const Roster& roster, Outbox& outbox)
      : tree_(tree), roster_(roster), outbox_(outbox) {}

  void begin(const Look& look);
  void hear(int child, const Looking& looking);
  // `host` is this one, or a child.
  void hear(int host, Sighting sighting);
  void located(std::uint32_t serial, Whereabouts where);
  void lose(int child);

  // Whether this host's ranks are still needed, for a look before the kill.
  bool holds_kill() const;
  // Waits for nothing more in the looks that are under way.
  void hurry();

  void advance(Time real_now);
  Time deadline() const;

 private:
  struct Round {
    Time began{};
    bool before_kill = false;
    std::set<int> unheard;  // Hosts.
    std::set<int> looking;  // Those of them that have begun.
    Sighting merged;
    std::optional<Time> locating_since;
  };

  void begin_here(const Look& look, Round& round);
  Time limit_for(int host, const Round& round) const;
  Time deadline_of(const Round& round) const;
  void give_up_on(int host, Round& round) const;
  void move_on(bool hurried = false);
  // Returns whether the round is over.
  bool move_on(Round& round, bool hurried);

  TreeShape tree_;
  const Roster& roster_;
  Outbox& outbox_;
  Time now_{};
  std::map<std::uint32_t, Round> rounds_;
  std::set<int> lost_;
};

}  // namespace upmi::engine
