#include "server/launch/start.hpp"

#include "server/io/input_pipes.hpp"
#include "server/io/input_reader.hpp"
#include "server/io/pipe.hpp"
#include "server/io/signals.hpp"
#include "server/launch/front.hpp"
#include "server/launch/root.hpp"
#include "server/launch/setup.hpp"
#include "server/launch/survey.hpp"
#include "server/process/descriptor_limit.hpp"
#include "server/supervisor/capacity.hpp"

namespace upmi::launch {

int run_on_this_host(JobSpec spec, int slots) {
  Machine machine = supervisor::this_machine();
  const Descriptor kept_port = answer_survey(survey_for(spec, 0), spec.network, 0, machine);
  const Room rooms[] = {{slots, machine.units}};
  Placed placed = place_ranks(spec, rooms);
  // Spawned ranks, and MPI_UNIVERSE_SIZE, can count on all CPUs.
  if (slots == 0 && !slots_are_replaced(spec.layout)) placed.slots = {usable_cpus()};
  Job job = make_job(std::move(spec), std::move(placed));
  ReportFile report(job.spec.report_path, job.spec.rules.timeout);
  try {
    // Slurm's name for a node need not be its host name.
    const std::string label(environment_variable("SLURMD_NODENAME").value_or(machine.name));
    fit_to_hosts(job, {label}, {machine});
  } catch (const StartError& error) {
    return deliver_failed_start(job, report, error);
  }
  if (const auto status = fork_root_supervisor(job, report)) return *status;

  process::raise_descriptor_limit();
  io::Loop loop;
  // One rank inherits the launcher's standard input. Several get copies of it.
  const bool copies_input = job.spec.stdin_rank == every_rank;
  std::optional<io::InputReader> reader;
  io::InputPipes copies(loop, [&](std::uint64_t pieces) { reader.value().note_taken(pieces); });
  supervisor::RankInputs inputs;
  for (const int rank : input_ranks(job.spec, job.placement, 0))
    inputs[rank] = copies_input ? copies.add() : io::copy_of_stdin();
  if (copies_input)
    reader.emplace(loop, [&](std::string piece) { copies.write(std::move(piece)); });

  Root root(loop, job, {.host_name = host_name(), .inputs = std::move(inputs)});
  const io::Signals signals(
      loop, {.signalled = [&](int signal, SignalRoute route) { root.signalled(signal, route); },
             .child_exited = [&] { root.supervisor().reap(); },
             .front_lost = [&] { root.front_lost(); },
             .manages_job = signals_whole_job});
  return root.finish(report);
}

}  // namespace upmi::launch
