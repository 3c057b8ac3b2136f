// The judge's record of the job's namespaces: it plans those that are spawned, and sees each one
// launched, finished and forgotten.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "server/engine/open_barriers.hpp"
#include "server/engine/slots.hpp"

namespace upmi::engine {

class Spawns {
 public:
  Spawns(const Job& job, const Roster& roster, Outbox& outbox)
      : roster_(roster), outbox_(outbox), slots_(job), running_{{0, job.placement}} {}

  void spawn(const Request& request, Spawn wanted, OpenBarriers& barriers);
  void refuse(const Request& request, const std::string& why);
  void hear(const Launched& launched, const Members& casualties);
  void hear(const AllExited& all_exited);

  // Under ULFM. A casualty frees its slot, and orphans the children that it was still spawning.
  void hear(const Casualty& casualty);
  void note_release(const BarrierId& barrier);
  // Kills that namespace if its ranks have yet to connect to the parents that wait for them.
  void disown_if_unconnected(int nspace);

  // Has the hosts forget the oldest finished namespaces, unless a barrier still needs them.
  void forget_some(OpenBarriers& barriers);
  std::optional<RankId> forgotten_member_of(const BarrierId& barrier,
                                            const Members& casualties) const;

  // Nothing more is placed there. Returns whether a rank is there already.
  bool close_host(int host) { return slots_.close(host); }

  bool any_running() const { return !running_.empty(); }
  bool any_launching() const { return !launching_.empty(); }

 private:
  void mention_once(const std::string& key);

  const Roster& roster_;
  Outbox& outbox_;
  Slots slots_;
  int last_id_ = 0;
  std::map<int, Placement> running_;
  std::map<int, Request> launching_;
  std::map<int, RankId> unconnected_;  // The parent of each awaited namespace, until its connect.
  std::map<int, std::map<int, int>> vacated_;  // Casualties by namespace, and then by host.
  std::deque<int> finished_;                   // But not forgotten; the oldest first.
  std::set<std::string> mentioned_;
};

}  // namespace upmi::engine
