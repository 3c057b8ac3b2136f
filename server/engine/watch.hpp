// Finds a deadlock inside MPI, and a call that has lasted too long.
//
// A deadlock needs every rank, so one rank at work rules it out. The watch therefore looks at two
// witnesses, and at all ranks only once both have stayed in a call from one look to the next. A
// rank that it then finds at work is the next witness. Only --wait-timeout needs all ranks always.
#pragma once

#include <functional>
#include <optional>

#include "server/engine/looks.hpp"

namespace upmi::engine {

class Watch {
 public:
  Watch(const Job& job, Looks& looks, Outbox& outbox, std::function<void(Cause)> end_job);

  void advance();
  Time deadline() const { return due_; }

 private:
  std::optional<Duration> deadlock_limit() const;
  Duration pause() const;
  void hear(const Sighting& sighting, bool of_all, Duration took);
  // Returns how long until the next look.
  Duration weigh_deadlock(const Findings& findings, Duration took);
  void mention(const std::optional<Findings::Obstacle>& obstacle);

  Rules rules_;
  Looks& looks_;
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
