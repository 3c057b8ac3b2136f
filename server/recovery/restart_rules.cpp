#include "server/recovery/restart_rules.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi::recovery {

bool is_failure(const Cause& cause) {
  using enum CauseKind;
  const CauseKind kind = cause.kind;
  return cause.status != 0 && (is_failure_of_rank(kind) || is_time_limit(kind) || kind == starved ||
                               kind == host_lost || kind == own_verdict);
}

std::optional<std::string> objection_to_restart(const Recovery& rules, const Verdict& verdict,
                                                int restarts_so_far) {
  const Cause& cause = verdict.cause;
  // The status of a lost host is upmi's own, and says nothing about the program.
  const bool is_host_lost = cause.kind == CauseKind::host_lost;
  if (verdict.was_interrupted) return "a signal has told the job to end";
  if (verdict.ranks_succeeded) return "all ranks had already succeeded";
  if (verdict.was_warned && !is_host_lost && !is_sudden_death(cause.status)) {
    return "the job has ended after a warning signal";
  }
  if (!is_host_lost && std::ranges::count(rules.final_statuses, cause.status) > 0) {
    return concat("status ", cause.status, " is final (--no-restart-on)");
  }
  if (restarts_so_far >= rules.max_restarts) {
    return concat("the job has failed ", restarts_so_far + 1, " times (--max-restarts ",
                  rules.max_restarts, ')');
  }
  return std::nullopt;
}

std::string_view blamed_host(const Cause& cause) {
  const bool names_culprit = is_failure_of_rank(cause.kind) || cause.kind == CauseKind::host_lost;
  return names_culprit ? cause.host : std::string_view();
}

// The spacing is none at first, and then a quarter, a half and all of the interval.
Duration Pacer::next_start(Duration began, Duration ended) {
  if (ended - began >= interval_) {
    spacing_ = {};
    return ended;
  }
  const Duration start = began + spacing_;
  spacing_ = std::clamp(2 * spacing_, interval_ / 4, interval_);
  return start;
}

}  // namespace upmi::recovery
