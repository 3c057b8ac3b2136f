// The judge's view of the barriers in which somebody waits: it opens, times and releases them.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "server/engine/stack_queries.hpp"
#include "server/engine/wait_clock.hpp"

namespace upmi::engine {

class OpenBarriers {
 public:
  OpenBarriers(const Rules& rules, StackQueries& queries, Outbox& outbox)
      : rules_(rules), queries_(queries), outbox_(outbox) {}

  // `gone` is a member whose namespace has been forgotten, so that no host can speak for it.
  void hear(const Waiting& waiting, std::optional<RankId> gone);
  void hear(const Departure& departure);
  bool hear(Arrived& arrived);  // Returns whether the barrier is released.
  // Dooms or fails the open barriers that cannot do without one of the `dead`.
  void settle(const Members& dead, const std::function<void(const BarrierId&)>& before_failure);
  // Returns the cause if the barrier has run into --barrier-timeout.
  std::optional<Cause> hear(const Absent& absent);

  // Times the wait for a namespace to initialise. Nobody enters it: the roll call tells who is
  // late.
  void watch_start(const NamespacePlan& plan);

  void advance();
  Time deadline() const { return next_due_; }

  std::optional<BarrierId> first() const;
  // Whether one has members in that namespace, and in another one that `is_running`.
  template <class Predicate>
  bool joins(int nspace, const Predicate& is_running) const {
    return std::any_of(open_.begin(), open_.end(), [&](const auto& each) {
      const std::vector<int> ids = each.first.namespaces();
      return std::ranges::count(ids, nspace) > 0 && std::ranges::any_of(ids, is_running);
    });
  }
  void drop_those_of(int nspace);

  bool any_partial() const;
  bool any_crossed() const;
  bool any_ends_soon() const;

 private:
  struct Open {
    WaitClock clock;
    std::uint32_t roll_call = 0;
    bool doomed = false;
    bool collects = false;  // As in Waiting.
  };

  const Rules& rules_;
  StackQueries& queries_;
  Outbox& outbox_;
  std::map<BarrierId, Open> open_;
  Time next_due_ = never;  // No clock is due earlier.
  std::uint32_t roll_calls_ = 0;
  std::uint32_t groups_ = 0;
};

}  // namespace upmi::engine
