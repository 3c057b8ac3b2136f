// Finds a deadlock inside MPI or torch.distributed, and a call that has lasted too long.
//
// A deadlock needs every rank, so one rank at work rules it out. The watch therefore samples two
// ranks, its *witnesses*, and samples all ranks only once both have stayed in a call from one query
// to the next. A rank that it then finds at work is the next witness. Only --wait-timeout needs all
// ranks every time.
#pragma once

#include <functional>
#include <optional>
#include <string>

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
  StackQuery::Timing timing() const;
  // Says at once if the limits cannot work.
  void check_job();
  void hear(const StackReport& report, bool of_all, Duration took);
  // Returns how long until the next query.
  Duration weigh_deadlock(const CallTimes& calls, Duration took);
  void mention(const std::optional<CallTimes::Obstacle>& obstacle);
  void warn_of(const CallTimes::Obstacle& obstacle);
  void warn_of_torch(const std::string& doubt);

  Rules rules_;
  bool is_torch_job_;
  StackQueries& queries_;
  Outbox& outbox_;
  std::function<void(Cause)> end_job_;

  Time due_ = never;
  bool must_check_job_ = false;
  std::string why_useless_;  // What the job's description says against its limits, if anything.
  Members witnesses_;
  bool suspicious_ = false;
  Time debugged_at_{};
  std::optional<Time> hindered_since_;
  bool obstacle_mentioned_ = false;
  bool torch_doubt_mentioned_ = false;
};

}  // namespace upmi::engine
