#include "server/launch/root.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "libupmi/base/text.hpp"
#include "server/pmix/server.hpp"

namespace upmi::launch {

Job make_job(JobSpec spec, Placement placement) {
  spec.pmi = pmix::choose_offer(spec.programs, spec.pmi);
  // MPI libraries name shared memory after the job, and pids repeat in containers.
  const auto nanoseconds = std::chrono::system_clock::now().time_since_epoch().count();
  return {.spec = std::move(spec),
          .placement = std::move(placement),
          .name = concat("upmi-", getpid(), '-', nanoseconds % 1'000'000'000'000),
          .stdout_is_terminal = isatty(STDOUT_FILENO) != 0,
          .stderr_is_terminal = isatty(STDERR_FILENO) != 0};
}

void add_host_names(Job& job, std::vector<std::string> names) {
  if (offers_pmix(job.spec.pmi)) job.host_names = std::move(names);
}

Descriptor copy_of_stdin() {
  return Descriptor(check(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "pass on standard input"));
}

Cause front_killed(const std::string& host) {
  return {CauseKind::launcher_failed, 1, concat("the launcher on ", printable(host), " was killed"),
          host};
}

int deliver_verdict(Loop& loop, Console& console, ReportFile& report, const Job& job,
                    Verdict verdict) {
  // A reader of standard output that has stalled should not keep the verdict from the user.
  Timer patience(loop, [] {});
  patience.start(std::chrono::milliseconds{500});
  loop.run_until([&] { return console.flushed() || !patience.running(); });

  const auto announce = [&] {
    for (const std::string& line : describe(verdict)) console.say(line);
    try {
      report.write(job, verdict);
    } catch (const SystemError& error) {
      console.say(error.what());
      if (verdict.cause.status == 0) verdict.cause.status = 1;
    }
    loop.run_until([&] { return console.flushed(); });
  };
  const auto lost_output = [&] {
    const auto failure = console.failure();
    if (!failure || verdict.cause.kind != CauseKind::none) return false;
    verdict.cause = *failure;
    return true;
  };
  lost_output();
  announce();
  if (lost_output()) announce();
  return verdict.cause.status;
}

}  // namespace upmi::launch
