#include "server/supervisor/start_queue.hpp"

#include <algorithm>

#include "libupmi/base/sockets.hpp"
#include "libupmi/base/text.hpp"
#include "server/mpi/needs.hpp"
#include "server/mpi/variables.hpp"
#include "server/net/interfaces.hpp"

namespace upmi::supervisor {

using engine::ProcessId;

std::vector<std::optional<process::Command>> StartQueue::prepare_commands(
    const engine::Namespace& nspace) {
  if (nspace.local_size == 0) return {};
  const process::Environment inherited =
      launcher_environment(process::own_environment(), setup_.job);
  std::vector<std::optional<process::Command>> commands(nspace.plan.programs.size());
  for (ProcessId id = nspace.first; id < nspace.end(); ++id) {
    const int appnum = setup_.engine.process(id).appnum;
    const Program& program = nspace.plan.programs.at(appnum);
    if (commands[appnum]) continue;
    commands[appnum] = at_place(program.place, [&] {
      return process::Command::prepare(program,
                                       program_environment(setup_.job, program, inherited));
    });
    if (mpi::asks_for_fault_tolerance(commands[appnum]->environment)) {
      setup_.engine.remark(
          {"fault tolerance", concat("mpi_ft_enable asks for ", no_fault_tolerance)});
    }
  }
  return commands;
}

void StartQueue::add(int nspace, RankInputs inputs) {
  const engine::Roster& roster = setup_.engine.roster();
  const engine::Namespace& added = roster.namespaces.at(nspace);
  std::vector<std::optional<process::Command>> commands = prepare_commands(added);
  bindings_.add(added, commands);
  if (gate_) gate_->add_namespace(nspace);
  if (added.local_size == 0) return;

  if (setup_.job.spec.report_bindings) {
    for (const std::string& line : bindings_.describe(added)) setup_.say(line);
  }
  if (!launcher_) {
    launcher_.emplace(setup_.job, roster.host, std::move(inputs), setup_.facts);
    if (offers_pmi(setup_.job.spec.pmi)) launcher_->pass_on(setup_.sockets.open_connector());
    name_for_mpich_ = mpi::name_for_mpich(roster.host_name, added.plan.programs);
  }
  if (!gate_ && offers_pmix(setup_.job.spec.pmi)) open_gate();
  const RankEnvironment::Host host{roster.host, name_for_mpich_,
                                   gate_ ? &gate_->address() : nullptr, is_oversubscribed(),
                                   socket_identity(launcher_->connector())};
  waiting_.push_back({&added,
                      std::move(commands),
                      {setup_.job, added.plan, host},
                      bindings_.of(nspace),
                      added.first});
  if (setup_.job.spec.pmi == PmiOffer::pmix) start_libpmix_early(waiting_.back());
}

// PMIx speaks only TCP. A program that may not want it at all starts without, where it cannot be
// had.
void StartQueue::open_gate() {
  if (net::is_loopback_up()) {
    gate_ = std::make_unique<pmix::Gate>(pmix::Gate::Setup{setup_.loop, setup_.job, setup_.engine,
                                                           *this, setup_.platform.scratch_folder(),
                                                           setup_.on_gate_ready});
  } else if (setup_.job.spec.pmi == PmiOffer::pmix) {
    throw std::runtime_error(
        "cannot offer PMIx, which needs the loopback interface; bring it up with: ip link set lo "
        "up");
  }
}

void StartQueue::start_libpmix_early(const LocalNamespace& local) {
  const int appnum = setup_.engine.process(local.next).appnum;
  gate_->start_early(local.nspace->plan.pmix_generation, [&]() -> std::optional<pmix::OwnLibrary> {
    std::string path = mpi::needs_of(local.nspace->plan.programs[appnum]).libpmix;
    if (path.empty()) return std::nullopt;
    return pmix::OwnLibrary{std::move(path), local.commands[appnum].value().environment};
  });
}

void StartQueue::remove(int nspace) {
  waiting_.remove_if([&](const LocalNamespace& each) { return each.nspace->plan.id == nspace; });
}

void StartQueue::forget(int nspace) {
  remove(nspace);
  bindings_.forget(nspace);
  if (gate_) gate_->drop_namespace(nspace);
}

std::optional<int> StartQueue::next() const {
  return waiting_.empty() ? std::nullopt : std::optional(waiting_.front().nspace->plan.id);
}

std::optional<std::string> StartQueue::start_some() {
  const Duration began = io::monotonic_now();
  LocalNamespace& local = waiting_.front();
  RankLauncher& launcher = launcher_.value();
  std::optional<std::string> awaited;
  std::vector<StartedRank> batch;
  for (; local.next < local.nspace->end() && std::ssize(batch) < batch_; ++local.next) {
    const engine::Process& process = setup_.engine.process(local.next);
    awaited = launcher.streams().prepare(process.id);
    if (awaited) break;
    batch.push_back({local.next, process.id, process.appnum});
  }
  if (!batch.empty()) launcher.start(local, batch);
  setup_.on_started(batch);
  for (const StartedRank& started : batch) {
    if (started.error) throw StartError(*started.error);
  }
  if (local.next == local.nspace->end()) waiting_.pop_front();
  // On a busy host, a long batch would hold up an abort.
  const bool slow = io::monotonic_now() - began > std::chrono::milliseconds{30};
  batch_ = slow ? std::max(batch_ / 2, 2) : std::min(batch_ * 2, 128);
  return awaited;
}

std::vector<std::vector<int>> StartQueue::cpus_of(int nspace) const {
  std::vector<std::vector<int>> cpus;
  for (const bind::Share& share : bindings_.of(nspace)) cpus.push_back(share.cpus);
  return cpus;
}

bool StartQueue::is_oversubscribed() const {
  const engine::Roster& roster = setup_.engine.roster();
  int spawned = 0;
  for (const auto& [id, nspace] : roster.namespaces) {
    if (id != 0 && !nspace.disowned) spawned += nspace.local_size - nspace.exited;
  }
  return mpi::is_oversubscribed(setup_.job, roster.host, spawned);
}

bool StartQueue::can_serve(const std::string& library) const {
  return mpi::can_serve_pmix(library);
}

void StartQueue::clean(process::Environment& variables) const {
  remove_launchers_variables(variables, setup_.job, gate_->address().directory);
}

void StartQueue::print(const RankId& rank, bool to_stdout, std::string_view text) {
  setup_.print(rank, to_stdout ? output::Stream::out : output::Stream::err, text);
}

}  // namespace upmi::supervisor
