#include "server/supervisor/rank_launcher.hpp"

#include <span>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/sockets.hpp"
#include "libupmi/base/text.hpp"
#include "server/look/crash_tracer.hpp"
#include "server/mpi/needs.hpp"
#include "server/mpi/variables.hpp"
#include "server/process/affinity.hpp"
#include "server/process/descriptor_limit.hpp"
#include "server/supervisor/capacity.hpp"
#include "server/supervisor/rank_sockets.hpp"

namespace upmi::supervisor {
namespace {

// Returns the rank's end.
Descriptor open_socket(Descriptor& our_end) {
  auto [ours, theirs] = socket_pair();
  our_end = std::move(ours);
  RankSockets::ask_for_senders(our_end.get());
  return std::move(theirs);
}

// LeakSanitizer needs ptrace for itself, and would fail a traced program at its exit.
std::string no_leak_check(const process::Command& command) {
  const auto users = process::look_up(command.environment, "LSAN_OPTIONS");
  return concat("LSAN_OPTIONS=detect_leaks=0", users ? ":" : "", users.value_or(""));
}

}  // namespace

RankLauncher::RankLauncher(Setup setup)
    : setup_(std::move(setup)),
      limits_(process::child_limits().begin(), process::child_limits().end()),
      pool_(process::ClonePool::size_for(setup_.job.placement.count_on(setup_.host))) {
  const int ranks = setup_.job.placement.count_on(setup_.host);
  process::reserve_descriptors(descriptors_for(setup_.job.spec, ranks), concat(ranks, " ranks"));
}

void RankLauncher::prepare(LocalNamespace& local) {
  const Job& job = setup_.job;
  const std::vector<Program>& programs = local.plan.programs;
  if (!setup_.directory.empty()) process::enter_directory(setup_.directory);
  setup_.directory.clear();

  local.commands.resize(programs.size());
  for (std::size_t appnum = 0; appnum < programs.size(); ++appnum) {
    const std::optional<process::Environment>& environment = local.environments[appnum];
    if (!environment) continue;
    local.commands[appnum] = at_place(programs[appnum].place, [&] {
      return process::Command::prepare(programs[appnum], environment.value());
    });
  }
  if (!streams_) {
    streams_.emplace(job, setup_.host, setup_.facts);
    name_for_mpich_ = mpi::name_for_mpich(setup_.facts.host, programs);
  }
  local.environment.emplace(
      job, local.plan,
      RankEnvironment::Host{setup_.host, name_for_mpich_, local.pmix ? &*local.pmix : nullptr,
                            local.is_oversubscribed, socket_identity(connector_.get()),
                            local.error_folder});

  if (job.spec.pmi != PmiOffer::pmix) return;
  const int appnum = appnum_of(programs, local.plan.placement.ranks_on(setup_.host).front());
  if (std::string path = mpi::needs_of(programs[appnum]).libpmix; !path.empty())
    local.own_libpmix =
        pmix::OwnLibrary{std::move(path), local.commands[appnum].value().environment};
}

std::optional<std::string> RankLauncher::start(LocalNamespace& local, Batch& batch) {
  if (!local.environment) prepare(local);
  std::optional<std::string> awaited_file;
  int ready = 0;
  for (RankStart& start : batch.ranks) {
    // Opening a file empties it, and it may be a later run's by now.
    if (local.is_cancelled) return std::nullopt;
    awaited_file = streams_.value().prepare(start.rank);
    if (awaited_file) break;
    const RankPlace place{start.rank.rank, local.plan.placement.size, start.id - local.first,
                          local.size, start.id};
    start.own_variables = local.environment.value().own_variables(
        place, local.commands[start.appnum].value().environment);
    if (start.share != nullptr) process::assign(start.own_variables, start.share->variables);
    if (setup_.job.spec.trace_crashes)
      start.own_variables.push_back(no_leak_check(local.commands[start.appnum].value()));
    ++ready;
  }

  batch.is_cloning = true;
  std::atomic<bool> failed = false;
  pool_.run(ready, [&](process::ProcessCloner& cloner, int index) {
    if (failed || local.is_cancelled) return;
    RankStart& start = batch.ranks[index];
    try {
      start_one(cloner, local, start);
    } catch (const process::ExecError& error) {
      start.error = local.commands[start.appnum]->exec_failure(error.number);
    } catch (const SystemError& error) {
      start.error = {1, concat("cannot start ", describe(start.rank), ": ", explain(error))};
    } catch (const std::bad_alloc&) {
      start.error = {1, "out of memory"};
    }
    if (start.error) failed = true;
  });
  streams_.value().forget_opened();
  for (const RankStart& start : std::span(batch.ranks).first(ready)) {
    if (start.rank.nspace == 0) setup_.inputs.erase(start.rank.rank);
    if (start.error) throw StartError(*start.error);
  }
  return awaited_file;
}

void RankLauncher::start_one(process::ProcessCloner& cloner, const LocalNamespace& local,
                             RankStart& start) {
  const process::Command& command = local.commands[start.appnum].value();
  const std::vector<const char*> argv = process::pointers_to(command.argv);
  const std::vector<const char*> environment =
      process::pointers_to(start.own_variables, command.environment);

  const auto [out, err] = streams_.value().open(
      start.rank, local.plan.programs[start.appnum].wants_terminal, start.streams);
  const Descriptor socket =
      offers_pmi(setup_.job.spec.pmi) ? open_socket(start.socket) : Descriptor();
  const RankInputs& inputs = setup_.inputs;
  const auto own_input = start.rank.nspace == 0 ? inputs.find(start.rank.rank) : inputs.end();
  const int input = own_input != inputs.end() ? own_input->second.get() : -1;

  process::ChildSetup setup{command.path.c_str(), argv.data(), environment.data()};
  if (!command.directory.empty()) setup.directory = command.directory.c_str();
  setup.streams = {input, out.get(), err.get()};
  setup.socket = socket.get();
  setup.connector = connector_.get();
  const auto mask = process::cpu_mask_of(start.share != nullptr ? start.share->cpus : bind::Cpus{});
  setup.cpu_mask = mask;
  setup.limits = limits_;
  setup.progress = &start.progress;
  setup.is_cancelled = &local.is_cancelled;
  if (setup_.job.spec.trace_crashes) setup.before_exec = look::CrashTracer::attach;
  cloner.start(setup);
}

}  // namespace upmi::supervisor
