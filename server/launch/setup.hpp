// What the root decides and sets up before a job runs, on one host or many.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/job/report.hpp"
#include "server/job/spec.hpp"

namespace upmi::launch {

// Names the job and decides what the spec leaves open. Throws UsageError.
Job make_job(JobSpec spec, Placement placement);

// Only PMIx needs every host's name on every host.
void add_host_names(Job& job, std::vector<std::string> names);

// Like fork_supervisor(). If the supervisor dies without a report, the front writes a bare one.
std::optional<int> fork_root_supervisor(const Job& job, ReportFile& report);

}  // namespace upmi::launch
