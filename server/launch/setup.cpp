#include "server/launch/setup.hpp"

#include <unistd.h>

#include "server/launch/front.hpp"
#include "server/mpi/offer.hpp"

namespace upmi::launch {

Job make_job(JobSpec spec, Placement placement) {
  spec.pmi = mpi::choose_offer(spec.programs, spec.pmi);
  return {.spec = std::move(spec),
          .placement = std::move(placement),
          .name = fresh_job_name(),
          .stdout_is_terminal = isatty(STDOUT_FILENO) != 0,
          .stderr_is_terminal = isatty(STDERR_FILENO) != 0};
}

void add_host_names(Job& job, std::vector<std::string> names) {
  if (offers_pmix(job.spec.pmi)) job.host_names = std::move(names);
}

std::optional<int> fork_root_supervisor(const Job& job, ReportFile& report) {
  const auto status = fork_supervisor(job.spec.stdin_rank.has_value());
  if (status && !report.has_report()) {
    report.write_stand_in(job, {CauseKind::launcher_failed, *status,
                                "the supervisor ended without a verdict", host_name()});
  }
  return status;
}

}  // namespace upmi::launch
