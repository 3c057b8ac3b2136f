// What the root of a job does before and after it, on one host or many.
#pragma once

#include "server/job/report.hpp"
#include "server/job/spec.hpp"
#include "server/launch/console.hpp"

namespace upmi::launch {

// Names the job and decides what the spec leaves open. Throws UsageError.
Job make_job(JobSpec spec, Placement placement);

// Only PMIx needs every host's name on every host.
void add_host_names(Job& job, std::vector<std::string> names);

// A descriptor of standard input that can be given away.
Descriptor copy_of_stdin();

// Why a job ends whose front process is gone.
Cause front_killed(const std::string& host);

// Writes the report, then the verdict after the ranks' last output. Returns the job's status.
int deliver_verdict(Loop& loop, Console& console, ReportFile& report, const Job& job,
                    Verdict verdict);

}  // namespace upmi::launch
