#include "server/recovery/health_check.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/text.hpp"

namespace upmi::recovery {

Job make_health_check(Job job, const std::vector<int>& hosts) {
  JobSpec& spec = job.spec;
  Program& first = spec.programs.front();
  const Duration end = job.elapsed + spec.recovery.health_timeout;
  JobSpec check{
      // Standard output is for the job's own results.
      .programs = {{.count = static_cast<int>(hosts.size()),
                    .argv = {"/bin/sh", "-c", "exec >&2; " + spec.recovery.health_check},
                    .directory = std::move(first.directory),
                    .environment = std::move(first.environment),
                    .wants_terminal = false}},
      .rules = {.keep_going = true,
                .timeout = std::min(end, spec.rules.timeout.value_or(end)),
                .notice_after = std::nullopt,
                .deadlock_notice_after = std::nullopt,
                .in_scheduler_job = spec.rules.in_scheduler_job},
      .pmi = PmiOffer::none,
      .output = {.label = "health check on %h: ", .no_terminals = true},
      .stdin_rank = std::nullopt,
      // No report is written, but only a job that has one collects the statuses of all its ranks.
      .report_path = "-"};
  spec = std::move(check);
  job.name = fresh_job_name();
  job.slurm_variables.clear();
  job.placement = {};
  for (const int host : hosts) job.placement.append(host, 1);
  return job;
}

std::vector<CheckResult> results_of_check(const Recovery& rules, const Verdict& verdict) {
  std::vector<CheckResult> results;
  for (const RankRecord& record : verdict.ranks) {
    const int rank = record.id.rank;
    if (record.exit && !record.killed) {
      results.push_back({rank});
      if (record.exit->status() == 0) continue;
      results.back().failure = concat("failed the health check (it ", describe(*record.exit), ')');
    } else if (verdict.cause.kind == CauseKind::timeout) {
      const Duration time_given = record.spawned_at && record.exited_at
                                      ? *record.exited_at - *record.spawned_at
                                      : Duration{};
      results.push_back({rank,
                         concat("did not finish the health check within ",
                                format_duration(rules.health_timeout), " (--health-timeout)"),
                         time_given < rules.health_timeout / 2});
    }
  }
  return results;
}

}  // namespace upmi::recovery
