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
namespace {

// One rank inherits the launcher's standard input. Several get copies of it.
class LocalInput {
 public:
  LocalInput(io::Loop& loop, const Job& job) : loop_(loop), job_(job) {}

  supervisor::RankInputs open() {
    const bool copies = job_.spec.stdin_rank == every_rank;
    supervisor::RankInputs inputs;
    for (const int rank : input_ranks(job_.spec, job_.placement, 0))
      inputs[rank] = copies ? pipes_.add() : io::copy_of_stdin();
    if (copies)
      reader_.emplace(loop_, [this](std::string piece) { pipes_.write(std::move(piece)); });
    return inputs;
  }

 private:
  io::Loop& loop_;
  const Job& job_;
  std::optional<io::InputReader> reader_;
  io::InputPipes pipes_{loop_, [this](std::uint64_t pieces) {
                          if (reader_) reader_->note_taken(pieces);
                        }};
};

}  // namespace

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
  LocalInput input(loop, job);
  Root root(loop, job, {.host_name = host_name(), .inputs = input.open()});
  const io::Signals signals(
      loop, {.signalled = [&](int signal, SignalRoute route) { root.signalled(signal, route); },
             .child_exited = [&] { root.supervisor().reap(); },
             .front_lost = [&] { root.front_lost(); },
             .manages_job = signals_whole_job});
  return root.finish(report);
}

}  // namespace upmi::launch
