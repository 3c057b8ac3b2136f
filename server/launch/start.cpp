#include "server/launch/start.hpp"

#include "server/io/pipe.hpp"
#include "server/io/signals.hpp"
#include "server/launch/root.hpp"
#include "server/launch/setup.hpp"
#include "server/process/descriptor_limit.hpp"
#include "server/supervisor/capacity.hpp"

namespace upmi::launch {

int run_on_this_host(JobSpec spec, const Host& host) {
  const int slots[] = {host.slots > 0 ? host.slots : usable_cpus()};
  Placement placement = place_ranks(spec, slots);
  std::vector<int> room = capacities(slots, spec.layout);
  Job job = make_job(std::move(spec), std::move(placement), std::move(room));
  ReportFile report(job.spec.report_path, job.spec.rules.timeout);
  try {
    const Machine machine = supervisor::this_machine();
    // Slurm's name for a node need not be its host name.
    const std::string label(environment_variable("SLURMD_NODENAME").value_or(machine.name));
    fit_to_hosts(job, {label}, {machine});
  } catch (const StartError& error) {
    return deliver_failed_start(job, report, error);
  }
  if (const auto status = fork_root_supervisor(job, report)) return *status;

  process::raise_descriptor_limit();
  io::Loop loop;
  Root root(loop, job, {.host_name = host_name(), .input = io::copy_of_stdin()});
  const io::Signals signals(
      loop, {.signalled = [&](int signal, bool front) { root.signalled(signal, front); },
             .child_exited = [&] { root.supervisor().reap(); },
             .front_lost = [&] { root.front_lost(); }});
  return root.finish(report);
}

}  // namespace upmi::launch
