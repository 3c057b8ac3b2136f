#include "server/supervisor/starter.hpp"

#include <sched.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/text.hpp"
#include "server/mpi/needs.hpp"
#include "server/mpi/ulfm.hpp"
#include "server/mpi/variables.hpp"
#include "server/net/interfaces.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {
namespace {

constexpr std::chrono::milliseconds progress_interval{20};

// A server that never preempts its ranks answers more of them for each switch. Threads and children
// inherit the policy, so it is on only while no rank is being started.
void set_batch_scheduling(bool on) {
  static const bool ours_to_change = sched_getscheduler(0) == SCHED_OTHER;
  const sched_param none{};
  if (ours_to_change) sched_setscheduler(0, on ? SCHED_BATCH : SCHED_OTHER, &none);
}

}  // namespace

Starter::Starter(Setup setup)
    : setup_(std::move(setup)),
      progress_check_(setup_.loop, [this] { setup_.tell([this] { check_progress(); }); }),
      worker_(setup_.loop) {}

Starter::~Starter() {
  while (!queue_.empty()) cancel(queue_.front().local->plan.id);
  set_batch_scheduling(false);
}

// --- The queue

void Starter::add(int nspace) try {
  // A spawn can reach a host that has yet to take its first turn.
  if (nspace != 0) add(0);
  if ((nspace == 0 && std::exchange(has_added_job_, true)) || !engine_.ending().is_running())
    return;
  set_batch_scheduling(false);
  const engine::Namespace& added = engine_.roster().namespaces.at(nspace);
  std::shared_ptr<LocalNamespace> local = added.local_size > 0 ? describe_share(added) : nullptr;
  if (gate_) gate_->add_namespace(nspace);
  if (!local) {
    engine_.launched(nspace);
    return go_on();
  }

  const Job& job = setup_.job;
  if (!launcher_) {
    launcher_ = std::make_shared<RankLauncher>(RankLauncher::Setup{
        job, engine_.roster().host, setup_.directory, setup_.facts, std::move(setup_.inputs)});
    if (offers_pmi(job.spec.pmi)) launcher_->pass_on(setup_.sockets.open_connector());
  }
  if (!gate_ && offers_pmix(job.spec.pmi)) open_gate();
  if (gate_) local->pmix = gate_->address();
  if (job.spec.torch && nspace == 0) make_error_folder();
  local->error_folder = error_folder_;
  if (queue_.empty()) last_progress_ = io::monotonic_now();
  queue_.push_back({std::move(local), job.spec.pmi == PmiOffer::pmix});
  progress_check_.start(progress_interval);
  go_on();
} catch (const std::exception& error) {
  give_up(nspace, error);
}

// Decides all that needs the engine. None of this touches the user's files.
std::shared_ptr<LocalNamespace> Starter::describe_share(const engine::Namespace& nspace) {
  auto local = std::make_shared<LocalNamespace>();
  local->plan = nspace.plan;
  local->first = nspace.first;
  local->size = nspace.local_size;
  local->is_oversubscribed = is_oversubscribed();

  const process::Environment inherited =
      launcher_environment(process::own_environment(), setup_.job);
  local->environments.resize(nspace.plan.programs.size());
  for (engine::ProcessId id = nspace.first; id < nspace.end(); ++id) {
    const int appnum = engine_.process(id).appnum;
    std::optional<process::Environment>& environment = local->environments[appnum];
    if (environment) continue;
    environment = program_environment(setup_.job, nspace.plan.programs[appnum], inherited);
    if (!setup_.job.spec.rules.ulfm && mpi::asks_for_fault_tolerance(*environment)) {
      engine_.remark(
          {"fault tolerance",
           "mpi_ft_enable alone does not let the job outlive a rank; add --with-ft ulfm"});
    }
  }

  bindings_.add(nspace, local->environments);
  const std::span<const bind::Share> shares = bindings_.of(nspace.plan.id);
  local->shares.assign(shares.begin(), shares.end());
  if (setup_.job.spec.report_bindings) {
    for (const std::string& line : bindings_.describe(nspace)) say(line);
  }
  return local;
}

void Starter::make_error_folder() try {
  error_folder_ = setup_.platform.scratch_folder();
} catch (const SystemError&) {
  return;  // The job can do without. The first rank to exit then gets the blame.
}

// PMIx speaks only TCP. A program that may not want it at all starts without, where it cannot be
// had.
void Starter::open_gate() {
  if (net::is_loopback_up()) {
    // The gate accepts a connection in one turn and reads its greeting in a later one. So tell()
    // has caught up with the rank by then.
    const auto serve = [this] { setup_.tell([this] { gate_->serve(); }); };
    gate_ = std::make_unique<pmix::Gate>(pmix::Gate::Setup{
        setup_.loop, setup_.job, engine_, *this, setup_.platform.scratch_folder(), serve});
  } else if (setup_.job.spec.pmi == PmiOffer::pmix) {
    throw std::runtime_error(
        "cannot offer PMIx, which needs the loopback interface; bring it up with: ip link set lo "
        "up");
  }
}

void Starter::cancel(int nspace) {
  const auto queued = std::ranges::find_if(
      queue_, [&](const Queued& each) { return each.local->plan.id == nspace; });
  if (queued == queue_.end()) return;
  queued->local->is_cancelled = true;
  if (queued == queue_.begin()) {
    for (const RankStart* start : std::exchange(unclaimed_, {})) {
      const int pid = start->progress.pid;
      if (pid == 0 || start->progress.has_failed) continue;
      kill(pid, SIGKILL);  // It may have no process group yet.
      kill(-pid, SIGKILL);
    }
    awaited_file_.reset();
  }
  queue_.erase(queued);
}

void Starter::forget(int nspace) {
  cancel(nspace);
  bindings_.forget(nspace);
  if (gate_) gate_->drop_namespace(nspace);
}

void Starter::give_up(int nspace, const std::exception& error) {
  cancel(nspace);
  const std::string& host = engine_.roster().host_name;
  std::string why = explain(error);
  if (setup_.names_host) why = concat("on ", printable(host), ": ", why);
  if (nspace != 0) return engine_.launched(nspace, why);
  engine_.report(engine::Fact::start_failed, {CauseKind::not_started, status_of(error), why, host});
}

// A script or an interpreter shows its MPI library only once that library is loaded.
void Starter::check_library(const engine::CheckLibrary& check) {
  const engine::Process& rank = engine_.process(check.process);
  const NamespacePlan& plan = engine_.roster().namespaces.at(rank.id.nspace).plan;
  if (plan.programs.at(rank.appnum).links_mpi) return;
  const std::string& host = engine_.roster().host_name;
  if (const auto refusal = mpi::refuse_ulfm_to_process(
          check.speaker, concat(describe(rank.id), " on ", printable(host)))) {
    engine_.report(engine::Fact::start_failed, {CauseKind::not_started, 1, *refusal, host});
  }
}

void Starter::set_suspended(bool suspended) {
  is_suspended_ = suspended;
  last_progress_ = io::monotonic_now();
}

// --- The worker

// Gives the worker its next task, if there is one.
void Starter::go_on() {
  if (worker_.is_busy() || is_suspended_ || !engine_.ending().is_running()) return;
  // A traced rank waits for the loop at each fork and each signal.
  if (queue_.empty()) return set_batch_scheduling(!setup_.job.spec.trace_crashes);
  const Queued queued = queue_.front();
  try {
    queued.needs_libpmix ? start_libpmix(queued.local) : start_batch(queued);
  } catch (const std::exception& error) {
    give_up(queued.local->plan.id, error);
  }
}

// Runs `task` for the first namespace of the queue. Unless the task fails or the namespace is
// cancelled meanwhile, `on_done` then gets the task's future.
template <class Task, class OnDone>
void Starter::delegate(Task task, OnDone on_done) {
  worker_.run(std::move(task), [this, on_done, local = queue_.front().local](auto result) {
    // The next batch waits for the engine's reaction to what this one has brought.
    setup_.tell([&] {
      try {
        if (!local->is_cancelled) on_done(result);
      } catch (const std::exception& error) {
        give_up(local->plan.id, error);
      }
      early_exits_.clear();
      if (std::exchange(batch_, nullptr)) setup_.on_batch_over();
    });
    if (!awaited_file_) setup_.tell([this] { go_on(); });
  });
}

// For ranks that are sure to connect, so that libpmix starts while they do.
void Starter::start_libpmix(const std::shared_ptr<LocalNamespace>& local) {
  delegate([launcher = launcher_, local] { launcher->prepare(*local); },
           [this, local](std::future<void>& result) {
             result.get();
             queue_.front().needs_libpmix = false;
             last_progress_ = io::monotonic_now();
             gate_->start_early(local->plan.pmix_generation, [&] { return local->own_libpmix; });
           });
}

void Starter::start_batch(const Queued& queued) {
  const LocalNamespace& local = *queued.local;
  const auto batch = std::make_shared<Batch>(std::min(batch_size_, local.size - queued.started));
  int local_rank = queued.started;
  for (RankStart& start : batch->ranks) {
    const engine::Process& process = engine_.process(local.first + local_rank);
    start.id = process.index;
    start.rank = process.id;
    start.appnum = process.appnum;
    if (!local.shares.empty()) start.share = &local.shares[local_rank];
    ++local_rank;
  }
  delegate([launcher = launcher_, owner = queued.local,
            batch] { return launcher->start(*owner, *batch); },
           [this](std::future<std::optional<std::string>>& result) { finish_batch(result.get()); });
  batch_ = batch;
  for (RankStart& start : batch->ranks) unclaimed_.push_back(&start);
}

void Starter::finish_batch(std::optional<std::string> awaited_file) {
  const std::size_t started = batch_->ranks.size() - std::exchange(unclaimed_, {}).size();
  awaited_file_ = std::move(awaited_file);
  if (started == 0) return;
  // On a busy host, a long batch would hold up an abort.
  const Duration now = io::monotonic_now();
  const bool was_slow = now - std::exchange(last_progress_, now) > std::chrono::milliseconds{30};
  batch_size_ = was_slow ? std::max(batch_size_ / 2, 2) : std::min(batch_size_ * 2, 128);

  Queued& queued = queue_.front();
  if (queued.started == queued.local->size) queue_.pop_front();
}

void Starter::catch_up() {
  const engine::HostEnding& ending = engine_.ending();
  // Until the evidence is fixed, a batch that has begun may finish.
  if (!ending.is_running() && ending.phase() != engine::HostPhase::inspecting) {
    while (!queue_.empty()) cancel(queue_.front().local->plan.id);
  }
  std::erase_if(unclaimed_, [this](RankStart* start) {
    if (!start->progress.has_started()) return false;
    // The engine must hear that a spawn has succeeded before it hears that all its ranks are gone.
    Queued& queued = queue_.front();
    if (++queued.started == queued.local->size) engine_.launched(queued.local->plan.id);
    setup_.on_started(*start);
    if (is_suspended_) kill(-start->progress.pid, SIGTSTP);
    return true;
  });
}

bool Starter::is_slow() const { return io::monotonic_now() - last_progress_ >= limits::noticeable; }

void Starter::note_exit(int pid, const Exit& exit) {
  if (batch_) early_exits_[pid] = exit;
}

std::optional<Exit> Starter::take_early_exit(int pid) {
  const auto found = early_exits_.extract(pid);
  return found.empty() ? std::nullopt : std::optional(found.mapped());
}

// Runs now and then while any rank has yet to start, so that catch_up() is called even if the
// worker is stuck. It also tries an awaited file again.
void Starter::check_progress() {
  if (queue_.empty()) return;
  progress_check_.start(progress_interval);
  const Duration waited = is_suspended_ ? Duration{} : io::monotonic_now() - last_progress_;
  const std::string host = printable(engine_.roster().host_name);
  const std::optional<Duration> notice_after = setup_.job.spec.rules.notice_after;
  const Duration too_long =
      std::max<Duration>(notice_after.value_or(Duration{}), limits::slow_start);
  if (queue_.front().started == queue_.front().local->size) return;
  if (awaited_file_ && waited >= limits::noticeable) {
    engine_.remark(
        {"output file", concat("waiting for a reader of ", quote(*awaited_file_), " on ", host)});
  } else if (!awaited_file_ && notice_after && waited >= too_long) {
    const engine::Process& next =
        engine_.process(unclaimed_.empty() ? queue_.front().local->first + queue_.front().started
                                           : unclaimed_.front()->id);
    engine_.remark(
        {"slow start",
         concat("still starting ", describe(next.id), " on ", host, " after ",
                format_duration(too_long),
                "; check the file systems of the job's programs, directory and output")});
  }
  go_on();
}

// --- For the gate

std::vector<std::vector<int>> Starter::cpus_of(int nspace) const {
  std::vector<std::vector<int>> cpus;
  for (const bind::Share& share : bindings_.of(nspace)) cpus.push_back(share.cpus);
  return cpus;
}

bool Starter::is_oversubscribed() const {
  const engine::Roster& roster = engine_.roster();
  int spawned = 0;
  for (const auto& [id, nspace] : roster.namespaces) {
    if (id != 0 && !nspace.disowned) spawned += nspace.local_size - nspace.exited;
  }
  return mpi::is_oversubscribed(setup_.job, roster.host, spawned);
}

bool Starter::can_serve(const std::string& library) const { return mpi::can_serve_pmix(library); }

void Starter::clean(process::Environment& variables) const {
  remove_launchers_variables(variables, setup_.job, gate_->address().directory);
}

void Starter::print(const RankId& rank, bool to_stdout, std::string_view text) {
  setup_.output.print(rank, to_stdout ? output::Stream::out : output::Stream::err, text);
}

}  // namespace upmi::supervisor
