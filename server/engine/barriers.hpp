// One host's part in every open barrier: which of its members have entered, and which never will.
//
// A rank's departure is not announced by itself. The judge tells all hosts when a barrier opens,
// and a host then reports any member that has left without entering, at once or when it leaves. So
// a departure dooms exactly the barriers that its rank belongs to, and a million ranks that finish
// cost no message at all.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "server/engine/roster.hpp"

namespace upmi::engine {

class Barriers {
 public:
  Barriers(Roster& roster, Outbox& outbox) : roster_(roster), outbox_(outbox) {}

  // Returns whether all members of this host are now in. If so, arrive() has to follow.
  // A barrier that lacks a casualty arrives by itself, with no data from this host.
  bool enter(Process& process, const BarrierId& barrier, std::optional<Duration> timeout = {},
             bool collects = false);
  void arrive(const BarrierId& barrier, Contribution data);
  // After the process has finalized, or closed its connection.
  void note_left(const Process& process);

  // What the judge says. release() returns the connections that were waiting.
  void open(const BarrierId& barrier);
  void doom(const Departure& departure);
  std::vector<ConnectionId> release(const Release& release);
  void drop_those_of_forgotten_namespaces();

  // Whether one has all of its members here, and only waits for their data.
  bool any_collecting() const;
  // Whether a member has left without entering it.
  bool is_doomed(const BarrierId& barrier) const;

 private:
  struct Local {
    std::vector<ProcessId> members;
    std::size_t entered = 0;
    std::set<ProcessId> excused;  // Casualties that have not entered.
    bool has_timeout = false;
    bool arrived = false;
    bool watched = false;  // The judge has opened it, and no departure has gone up from here.
    std::optional<RankId> deserter;
  };

  Local& local_part(const BarrierId& barrier);
  void check_member(const Process& process, const BarrierId& barrier, Local& local);
  void arrive_without_casualties(const BarrierId& barrier, const Local& local);
  void check_waiter(const Process& process, const BarrierId& barrier, const Local& local);

  Roster& roster_;
  Outbox& outbox_;
  std::map<BarrierId, Local> open_;
};

}  // namespace upmi::engine
