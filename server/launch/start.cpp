#include "server/launch/start.hpp"

#include "server/io/pipe.hpp"
#include "server/io/signals.hpp"
#include "server/launch/root.hpp"
#include "server/process/descriptor_limit.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::launch {

int run_on_this_host(JobSpec spec) {
  const int slots[] = {0};
  Placement placement = place_ranks(spec, slots);
  const Job job = make_job(std::move(spec), std::move(placement));
  ReportFile report(job.spec.report_path);
  if (const auto status = fork_root_supervisor(job, report)) return *status;

  process::raise_descriptor_limit();
  const std::string host = host_name();
  io::Loop loop;
  std::optional<Verdict> verdict;
  std::optional<supervisor::Supervisor> supervisor;
  const auto fail = [&](const Cause& cause) {
    supervisor->tell([&](engine::Engine& engine) { engine.fail(cause); });
  };
  output::Console console(loop, [&] {
    if (const auto failure = console.reason_to_end_job()) fail(*failure);
    supervisor->output_has_room();
  });
  const io::Signals signals(loop, {.signalled =
                                       [&](int signal, bool through_front) {
                                         if (is_terminating(signal))
                                           console.hurry(interruption(signal));
                                         supervisor->signalled(signal, through_front);
                                       },
                                   .child_exited = [&] { supervisor->reap(); },
                                   .front_lost =
                                       [&] {
                                         console.hurry(front_killed(host));
                                         fail(front_killed(host));
                                       }});
  supervisor.emplace(loop, job,
                     supervisor::Supervisor::Setup{.host_name = host,
                                                   .environment = process::own_environment(),
                                                   .input = io::copy_of_stdin()},
                     console, supervisor::Supervisor::Hooks{.conclude = [&](Verdict given) {
                       verdict = std::move(given);
                     }});
  loop.run_until([&] { return verdict.has_value(); });
  return deliver_verdict(loop, console, report, job, std::move(*verdict),
                         {.arrived = [&] { return supervisor->output_passed_on(); }});
}

}  // namespace upmi::launch
