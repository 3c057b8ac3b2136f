// What the root decides and sets up before a job runs, on one host or many.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/job/cluster.hpp"
#include "server/job/layout.hpp"
#include "server/job/report.hpp"
#include "server/job/spec.hpp"

namespace upmi::launch {

// Names the job and decides what the spec leaves open. Throws UsageError, and StartError if
// --timeout passes while the programs' files are read.
Job make_job(JobSpec spec, Placed placed);

// Completes the job once its machines are known. `labels` are the user's names for them. Throws
// StartError if one of them has no room for its ranks.
void fit_to_hosts(Job& job, const std::vector<std::string>& labels,
                  const std::vector<Machine>& machines);

// Like fork_supervisor(). If the supervisor dies without a report, the front writes a bare one.
std::optional<int> fork_root_supervisor(const Job& job, ReportFile& report,
                                        bool adopts_orphans = true);

}  // namespace upmi::launch
