#include "server/launch/start.hpp"

#include "server/io/input_pipes.hpp"
#include "server/io/pipe.hpp"
#include "server/launch/front.hpp"
#include "server/launch/root.hpp"
#include "server/launch/setup.hpp"
#include "server/launch/survey.hpp"
#include "server/launch/user_side.hpp"
#include "server/process/descriptor_limit.hpp"
#include "server/supervisor/capacity.hpp"

namespace upmi::launch {
namespace {

// One run on this host: a Root, and the way of standard input to its ranks.
class LocalRun {
 public:
  LocalRun(io::Loop& loop, UserSide& user, Job job)
      : job_(std::move(job)),
        copies_(loop, [&user](std::uint64_t pieces) { user.input().note_taken(pieces); }),
        root_(loop, user, job_, {.host_name = host_name(), .inputs = open_inputs(user.input())}) {}

  Root& root() { return root_; }

 private:
  supervisor::RankInputs open_inputs(io::InputReader& reader) {
    supervisor::RankInputs inputs;
    if (!job_.spec.stdin_rank) return inputs;
    reader.rewind();
    for (const int rank : input_ranks(job_.spec, job_.placement, 0)) {
      inputs[rank] = job_.copies_input ? copies_.add() : io::copy_of_stdin();
    }
    if (job_.copies_input)
      reader.begin([this](std::string piece) { copies_.write(std::move(piece)); });
    return inputs;
  }

  Job job_;
  io::InputPipes copies_;
  Root root_;
};

class ThisHost final : public recovery::Site {
 public:
  ThisHost(io::Loop& loop, UserSide& user, Job job, net::BoundPort kept_port)
      : loop_(loop), user_(user), job_(std::move(job)), kept_port_(std::move(kept_port)) {}

  const Job& job() const override { return job_; }

  Verdict run(Job job) override {
    return run_.emplace(loop_, user_, std::move(job)).root().await_verdict();
  }

  std::vector<int> end_run() override {
    run_.value().root().await_end();
    run_.reset();
    if (job_.spec.recovery.max_restarts > 0 && kept_port_.socket) {
      job_.rendezvous.port = renew_port(kept_port_, job_.spec.network);
    }
    return {};
  }

 private:
  io::Loop& loop_;
  UserSide& user_;
  Job job_;
  net::BoundPort kept_port_;
  std::optional<LocalRun> run_;
};

}  // namespace

int run_on_this_host(JobSpec spec, int slots) {
  Machine machine = supervisor::this_machine();
  net::BoundPort kept_port = answer_survey(survey_for(spec, 0), spec.network, 0, machine);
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
  UserSide user(loop, report, {});
  ThisHost site(loop, user, std::move(job), std::move(kept_port));
  return user.run_attempts(site, recovery::Lineup::fixed(site.job()));
}

}  // namespace upmi::launch
