// One host's place in the tree: merges what its own ranks and its children send up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "server/engine/gather.hpp"
#include "server/engine/roster.hpp"
#include "server/engine/tree_shape.hpp"

namespace upmi::engine {

// Owned by the Engine. It makes the traffic on a link independent of the number of ranks below. A
// *branch* is this host by itself, or a child with all hosts below it, and has that host's number.
class Reducer {
 public:
  Reducer(const TreeShape& tree, const Roster& roster);

  // Both return what is now ready to go up.
  std::vector<Up> merge(int branch, Up message);
  // Only barriers go on waiting for a lost branch.
  std::vector<Up> lose(int branch);

  void add_namespace(const Namespace& nspace);
  // Call once the roster knows that a barrier has timed out, or has forgotten a namespace.
  void drop_what_is_over();

  std::set<int> branches_of(const BarrierId& barrier) const;
  bool has_had_ranks(int branch) const { return ever_used_.contains(branch); }
  // Whether the branch has sent its summary, after which it may go.
  bool has_finished(int branch) const { return !summary_ || !summary_->awaits(branch); }

 private:
  struct OpenBarrier {
    Gather<Arrived> arrivals;
    bool announced = false;
    bool has_timeout = false;
    bool doomed = false;
  };

  // By a serial number, a namespace or a respite.
  template <class Message>
  using Rounds = std::map<std::int64_t, Gather<Message>>;

  // Returns null if the message has crossed the news of the barrier's timeout.
  OpenBarrier* find_open(const BarrierId& barrier);
  void add_branch_of(int host, std::set<int>& branches) const;
  void merge_arrival(int branch, Arrived arrived, std::vector<Up>& ready);
  template <class Message>
  void merge_answer(int branch, std::int64_t round, Message& answer);
  bool is_news(const Fault& fault);
  void pass_on_complete_rounds(std::vector<Up>& ready);

  TreeShape tree_;
  const Roster& roster_;
  std::set<int> living_;
  std::set<int> ever_used_;
  std::map<int, std::set<int>> branches_by_namespace_;
  std::map<std::pair<Fact, CauseKind>, int> faults_passed_on_;
  std::set<std::string> topics_;  // Of the remarks that have gone up.
  std::map<BarrierId, OpenBarrier> barriers_;
  std::tuple<Rounds<Absent>, Rounds<Headcount>, Rounds<Launched>, Rounds<AllExited>, Rounds<Idle>,
             Rounds<Frozen>, Rounds<OutputChecked>>
      rounds_;
  std::optional<Gather<Summary>> summary_;  // Empty once it has gone up.
};

}  // namespace upmi::engine
