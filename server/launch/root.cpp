#include "server/launch/root.hpp"

#include <unistd.h>

#include "libupmi/base/text.hpp"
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

Cause front_killed(const std::string& host) {
  return {CauseKind::launcher_failed, 1, concat("the launcher on ", printable(host), " was killed"),
          host};
}

Cause interruption(int signal) {
  return {CauseKind::interrupted, signal_status_base + signal,
          concat("received ", describe_signal(signal), " before all output had been read")};
}

std::optional<int> fork_root_supervisor(const Job& job, ReportFile& report) {
  const auto status = fork_supervisor(job.spec.stdin_rank.has_value());
  if (status && !report.has_report()) {
    report.write_stand_in(job, {CauseKind::launcher_failed, *status,
                                "the supervisor ended without a verdict", host_name()});
  }
  return status;
}

int deliver_verdict(io::Loop& loop, output::Console& console, ReportFile& report, const Job& job,
                    Verdict verdict, const LastOutput& output) {
  const auto all_written = [&] { return output.arrived() && console.flushed(); };
  // A reader of standard output that has stalled should not keep a failure from the user.
  io::Timer patience(loop, [] {});
  patience.start(std::chrono::milliseconds{500});
  loop.run_until([&] {
    return all_written() ||
           (verdict.cause.kind != CauseKind::none && !patience.running() &&
            !console.flushed(output::Stream::out) && console.flushed(output::Stream::err));
  });

  if (verdict.cause.kind == CauseKind::none) {
    verdict.cause = console.loss().value_or(output.loss().value_or(Cause{}));
  }
  for (const std::string& line : describe(verdict)) console.say(line);
  if (const auto fd = report.standard_stream()) {
    console.write(fd == STDOUT_FILENO ? output::Stream::out : output::Stream::err,
                  format_report(job, verdict));
  }
  try {
    report.write(job, verdict);
  } catch (const SystemError& error) {
    console.say(error.what());
    if (verdict.cause.status == 0) verdict.cause.status = 1;
  }
  loop.run_until(all_written);
  return verdict.cause.status;
}

}  // namespace upmi::launch
