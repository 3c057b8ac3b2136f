// What the root of a job does before and after it, on one host or many.
#pragma once

#include "server/job/report.hpp"
#include "server/job/spec.hpp"
#include "server/output/console.hpp"

namespace upmi::launch {

// Names the job and decides what the spec leaves open. Throws UsageError.
Job make_job(JobSpec spec, Placement placement);

// Only PMIx needs every host's name on every host.
void add_host_names(Job& job, std::vector<std::string> names);

// Why a job ends whose front process is gone.
Cause front_killed(const std::string& host);

Cause interruption(int signal);

// Like fork_supervisor(). If the supervisor dies without a report, the front writes a bare one.
std::optional<int> fork_root_supervisor(const Job& job, ReportFile& report);

// The verdict may be known while the ranks' last output is still on its way to the console.
struct LastOutput {
  std::function<bool()> arrived = [] { return true; };
  std::function<std::optional<Cause>()> loss = [] { return std::nullopt; };
};

// Prints the verdict after that output, and writes the report. Returns the job's status.
int deliver_verdict(io::Loop& loop, output::Console& console, ReportFile& report, const Job& job,
                    Verdict verdict, const LastOutput& output = {});

}  // namespace upmi::launch
