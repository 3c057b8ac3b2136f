// --health-check. The check is a small job of its own, with one rank on each host to be checked.
// So it gets the job's environment, a time limit and a clean-up, like any other job.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/job/spec.hpp"
#include "server/job/verdict.hpp"

namespace upmi::recovery {

// Rank N of the check runs on `hosts[N]`. `job.elapsed` must be up to date.
Job make_health_check(Job job, const std::vector<int>& hosts);

struct CheckResult {
  int rank = 0;
  std::optional<std::string> failure;  // Completes a sentence about the host. Empty: it passed.
  // The time ran out, but the check had begun late. A broker above may have been held up.
  bool began_late = false;
};

// Leaves out the ranks whose check was cut short through no fault of their host.
std::vector<CheckResult> results_of_check(const Recovery& rules, const Verdict& verdict);

}  // namespace upmi::recovery
