// One host's place in the tree: merges what its tracker and its children send up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "server/engine/roster.hpp"
#include "server/engine/tree_shape.hpp"

namespace upmi::engine {

// Branch 0 is this host's tracker; the others are its children, in order.
class Reducer {
 public:
  Reducer(const TreeShape& tree, const Roster& roster);

  // Both return what is now ready to go up.
  std::vector<Up> merge(int branch, Up message);
  // A lost branch answers every question but a barrier, with nothing.
  std::vector<Up> lose(int branch);

  void add_namespace(const Namespace& nspace);
  // These two name a branch by its first host, which is this one or a child.
  std::set<int> branches_of(const BarrierId& barrier) const;
  bool has_had_ranks(int child) const { return ever_used_.contains(child); }

  // Once the roster knows that a barrier has timed out, or has forgotten a namespace.
  void drop_what_is_over();

  // Whether it has sent its summary, after which it may go.
  bool has_finished(int branch) const { return summary_.heard.contains(branch); }

 private:
  // Answers being collected into one.
  template <class Message>
  struct Round {
    std::set<int> heard;
    Message merged;
    bool passed_on = false;
  };

  struct OpenBarrier {
    std::size_t expected = 0;  // The branches that have members.
    std::set<int> heard;
    Contribution data;
    bool announced = false;
    bool has_timeout = false;
    bool doomed = false;
  };

  // Null if the message has crossed the barrier's timeout.
  OpenBarrier* find_open(const BarrierId& barrier);
  void add_branch_of(int host, std::set<int>& branches) const;
  void merge_waiting(Waiting waiting, std::vector<Up>& ready);
  void merge_arrival(int branch, Arrived arrived, std::vector<Up>& ready);
  template <class Message>
  void merge_answer(int branch, std::int64_t serial, Message message);
  bool is_news(const Fault& fault);
  template <class Message>
  bool complete(Round<Message>& round, std::vector<Up>& ready);
  void pass_on_complete_rounds(std::vector<Up>& ready);

  TreeShape tree_;
  const Roster& roster_;
  std::size_t branches_;
  std::map<int, std::set<int>> branches_by_namespace_;
  std::set<int> ever_used_;
  std::set<int> lost_;
  std::map<std::pair<CauseKind, bool>, int> faults_;
  std::set<std::string> topics_;
  std::map<BarrierId, OpenBarrier> barriers_;
  // By serial number or by namespace.
  template <class Message>
  using Rounds = std::map<std::int64_t, Round<Message>>;
  std::tuple<Rounds<Absent>, Rounds<Headcount>, Rounds<Launched>, Rounds<AllExited>, Rounds<Idle>>
      rounds_;
  Round<Frozen> frozen_;
  Round<Summary> summary_;
};

// The ranks of the entry that has all else in common with `kind`. It is added if it is missing.
RankSet& killed_like(std::vector<Killed>& killed, const Killed& kind);

}  // namespace upmi::engine
