// One host's place in the tree: merges what its tracker and its children send up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "server/engine/departures.hpp"
#include "server/engine/messages.hpp"
#include "server/engine/tree_shape.hpp"

namespace upmi::engine {

// Branch 0 is this host's tracker; the others are its children, in order.
class Reducer {
 public:
  Reducer(const TreeShape& tree, const Placement& placement, int host);

  // Both return what is now ready to go up.
  std::vector<Up> merge(int branch, Up message);
  // A lost branch answers every question but a barrier, with nothing.
  std::vector<Up> lose(int branch);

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

  void merge_arrival(int branch, Arrived arrived, std::vector<Up>& ready);
  bool is_news(const Fault& fault);
  template <class Message>
  bool complete(Round<Message>& round, std::vector<Up>& ready);
  void pass_on_complete_rounds(std::vector<Up>& ready);

  std::size_t branches_;
  std::size_t branches_with_ranks_ = 0;
  std::set<int> lost_;
  Departures departures_;
  std::set<std::pair<CauseKind, bool>> faults_;
  std::set<std::string> topics_;
  std::map<BarrierId, Round<Arrived>> barriers_;
  std::map<std::uint32_t, Round<Absent>> roll_calls_;
  Round<AllExited> all_exited_;
  Round<Frozen> frozen_;
  Round<Summary> summary_;
};

// The ranks of the entry that has all else in common with `kind`. It is added if it is missing.
RankSet& killed_like(std::vector<Killed>& killed, const Killed& kind);

}  // namespace upmi::engine
