// Which verdicts call for a restart, and how soon.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/job/spec.hpp"
#include "server/job/verdict.hpp"

namespace upmi::recovery {

// Whether a rank failed, a host was lost or the job hung. No other ending is worth another try.
bool is_failure(const Cause& cause);

// For a failure: why the user does not want a restart after it, in words for that user.
std::optional<std::string> objection_to_restart(const Recovery& rules, const Verdict& verdict,
                                                int restarts_so_far);

// The label of the host that was lost, or whose rank caused the failure. Otherwise it is empty.
std::string_view blamed_host(const Cause& cause);

// Spaces out attempts that fail at once, so that they neither flood the hosts nor use up all
// restarts during a short outage.
class Pacer {
 public:
  explicit Pacer(Duration interval) : interval_(interval) {}

  // Gets the times of a failed attempt, and returns the earliest time for the next.
  Duration next_start(Duration began, Duration ended);

 private:
  Duration interval_;
  Duration spacing_{};  // For the next attempt that fails at once.
};

}  // namespace upmi::recovery
