// Finds a deadlock inside MPI, and a call that has lasted too long.
//
// A deadlock needs every rank, so one rank at work rules it out. The watch therefore samples two
// ranks, its *witnesses*, and samples all ranks only once both have stayed in a call from one query
// to the next. A rank that it then finds at work is the next witness. Only --wait-timeout needs all
// ranks every time.
#pragma once

#include <functional>
#include <optional>

#include "server/engine/stack_queries.hpp"

namespace upmi::engine {

// Owned by the Judge.
class HangWatch {
 public:
  HangWatch(const Job& job, StackQueries& queries, Outbox& outbox,
            std::function<void(Cause)> end_job);

  void advance();
  Time deadline() const { return due_; }

 private:
  std::optional<Duration> deadlock_limit() const;
  Duration pause() const;
  void hear(const StackReport& report, bool of_all, Duration took);
  // Returns how long until the next query.
  Duration weigh_deadlock(const CallTimes& calls, Duration took);
  void mention(const std::optional<CallTimes::Obstacle>& obstacle);

  Rules rules_;
  StackQueries& queries_;
  Outbox& outbox_;
  std::function<void(Cause)> end_job_;

  Time due_ = never;
  Members witnesses_;
  bool suspicious_ = false;
  Time debugged_at_{};
  std::optional<Time> hindered_since_;
  bool obstacle_mentioned_ = false;
};

}  // namespace upmi::engine
