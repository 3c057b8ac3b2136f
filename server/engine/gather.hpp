// The one way in which a host collects answers from itself and from its children.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "server/engine/actions.hpp"

namespace upmi::engine {

// Merges one answer from each awaited host, with Message::add(). A child answers for all hosts
// below it. Each host may have a deadline of its own.
template <class Message>
class Gather {
 public:
  // `start` is what the answers are merged into.
  Gather(Message start, const std::set<int>& hosts, Time deadline = never)
      : merged_(std::move(start)) {
    for (const int host : hosts) awaited_.emplace_hint(awaited_.end(), host, deadline);
  }

  // An answer that is not awaited, or no longer, is dropped.
  void add(int host, Message answer) {
    if (awaited_.erase(host) > 0) merged_.add(std::move(answer));
  }
  void set_deadline(int host, Time deadline) {
    if (awaits(host)) awaited_[host] = deadline;
  }
  void give_up_on(int host) { awaited_.erase(host); }
  // Returns the hosts whose deadlines have passed.
  std::vector<int> give_up_on_late(Time now) {
    std::vector<int> late;
    for (const auto& [host, deadline] : awaited_) {
      if (deadline <= now) late.push_back(host);
    }
    for (const int host : late) give_up_on(host);
    return late;
  }

  bool awaits(int host) const { return awaited_.contains(host); }
  bool is_complete() const { return awaited_.empty(); }
  Time deadline() const {
    Time soonest = never;
    for (const auto& [host, deadline] : awaited_) soonest = std::min(soonest, deadline);
    return soonest;
  }
  Message& merged() { return merged_; }

 private:
  Message merged_;
  std::map<int, Time> awaited_;  // Deadlines, by host.
};

}  // namespace upmi::engine
