#include "server/engine/tracker.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/engine/casualties.hpp"
#include "server/engine/limits.hpp"
#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

Cause store_overflow(std::string_view host) {
  return {CauseKind::protocol, 1,
          concat("the job's keys and values passed the limit of ", limits::store >> 20, " MiB on ",
                 printable(host), "; exchange less through PMI"),
          std::string(host)};
}

std::string helper_refusal(int pid, std::string_view protocol) {
  return concat("ran a helper", pid == 0 ? "" : concat(" (pid ", pid, ')'), " that initialised ",
                protocol, " in its name, and that was refused; give the helper a job of its own: ",
                "upmi start -H localhost -n 1 PROGRAM");
}

Tracker::Tracker(const Job& job, bool has_connector, Platform* platform, Roster& roster,
                 Outbox& outbox)
    : roster_(roster),
      outbox_(outbox),
      platform_(platform),
      job_name_(job.name),
      memory_kinds_(job.spec.memory_kinds),
      universe_(std::max(job.universe, job.placement.size)),
      has_connector_(has_connector) {
  add_namespace(NamespacePlan::as_launched(job));
}

Namespace& Tracker::add_namespace(NamespacePlan plan) {
  Namespace& added = roster_.add(std::move(plan));
  if (added.local_size == 0) return added;
  added.initial_keys = std::move(added.plan.initial_keys);
  if (const auto mapping = added.plan.placement.mapping()) {
    wire::fast::append_record(added.initial_keys, {"PMI_process_mapping", *mapping});
  }
  if (!memory_kinds_.empty()) {
    wire::fast::append_record(added.initial_keys, {"PMI_mpi_memory_alloc_kinds", memory_kinds_});
  }
  return added;
}

void Tracker::disown(Namespace& failed) {
  failed.disowned = true;
  for (ProcessId id = failed.first; id < failed.end(); ++id) {
    Process& process = roster_.processes[id];
    process.disowned = true;
    disconnect_all(process);
  }
}

Namespace::Generation& Tracker::generation_of(ConnectionId id) {
  const int own = roster_.processes[id.process].id.nspace;
  return nspace(own).generations[roster_.session(id).generation];
}

std::string Tracker::name_of(int nspace) const {
  return nspace == 0 ? job_name_ : concat(job_name_, "-s", nspace);
}

std::string Tracker::kvsname_of(ConnectionId id) const {
  const std::string name = name_of(roster_.processes[id.process].id.nspace);
  const std::uint32_t generation = roster_.session(id).generation;
  return generation == 0 ? name : concat(name, "-g", generation);
}

std::optional<ConnectionId> Tracker::connect(Process& process) {
  if (process.cut_off || process.complaint) return std::nullopt;
  constexpr std::size_t inherited = 2;
  std::vector<Session>& sessions = process.sessions;
  const auto unused =
      std::find_if(sessions.begin() + inherited, sessions.end(),
                   [](const Session& each) { return each.closed && !each.active(); });
  const std::size_t number = unused - sessions.begin();
  if (number == inherited + limits::connections) {
    reject(process, concat("has more than ", limits::connections,
                           " clients of libupmi at once; destroy those that are done"));
    return std::nullopt;
  }
  sessions.resize(std::max(sessions.size(), number + 1));
  sessions[number] = {};
  return ConnectionId(process.index, static_cast<int>(number));
}

bool Tracker::is_helper(const Process& process, int speaker) const {
  return platform_ != nullptr && speaker != 0 && process.speaker != 0 &&
         speaker != process.speaker &&
         platform_->is_started_by(speaker, process.speaker, process.pid);
}

void Tracker::init(ConnectionId id, int speaker) {
  Process& process = roster_.processes[id.process];
  Session& session = roster_.session(id);
  const Protocol protocol = session.protocol;
  if (protocol == Protocol::pmix && session.closed && !process.exit) {
    return reject(process, "connected to PMIx again, after a program that did not finalize");
  }
  // On one socket, the two would read each other's replies. On two, the helper would put this rank
  // a generation ahead of those that run none.
  const auto is_anothers = [&](const Session& each) {
    return each.protocol == protocol && each.open() && each.speaker != 0 && each.speaker != speaker;
  };
  // The gate turns PMIx's helpers away by itself.
  if (protocol == Protocol::pmi && speaker != 0 &&
      (std::ranges::any_of(process.sessions, is_anothers) || is_helper(process, speaker))) {
    return reject(process, helper_refusal(speaker, "PMI"));
  }
  if (session.active() || session.closed) return;
  const bool was_used = session.state == Session::State::finalized;
  session = {.protocol = protocol,
             .state = Session::State::active,
             .generation = protocol == Protocol::pmi ? process.pmi_generations++
                                                     : session.generation + (was_used ? 1 : 0),
             .barrier = 1,
             .speaker = speaker};
  process.gives_own_verdict = false;
  if (speaker != 0 && std::exchange(process.speaker, speaker) != speaker)
    process.in_runtime = false;
  process.wrapped |= speaker != 0 && speaker != process.pid;
  if (!process.init_at) process.init_at = outbox_.now;
  if (protocol == Protocol::pmi) join_generation(id);
  if (roster_.has_ulfm && speaker != 0)
    outbox_.actions.emplace_back(CheckLibrary{process.index, speaker});
}

void Tracker::join_generation(ConnectionId id) {
  Process& process = roster_.processes[id.process];
  Namespace& own = nspace(process.id.nspace);
  Namespace::Generation& generation = generation_of(id);
  const bool first = ++generation.connected == 1;
  if (first && roster_.session(id).generation > 0) drop_past_generations(own);
  if (own.generations.size() > limits::generations) {
    return reject(process, concat("is more than ", limits::generations,
                                  " programs ahead of another rank of its host"));
  }
  if (generation.connected - generation.finished == 1) generation.store.publish(own.initial_keys);
}

void Tracker::drop_past_generations(Namespace& own) {
  const auto first = roster_.processes.begin() + own.first;
  std::erase_if(own.generations, [&](const auto& each) {
    return std::all_of(first, first + own.local_size, [&](const Process& process) {
      return process.has_left(Protocol::pmi, each.first);
    });
  });
}

void Tracker::finalize(ConnectionId id) {
  Session& session = roster_.session(id);
  if (!session.open()) return;
  if (session.protocol == Protocol::pmi) {
    // A rank that comes late can pass no barrier here, so it needs none of these keys.
    Namespace::Generation& generation = generation_of(id);
    if (++generation.finished == generation.connected) generation.store = {};
  }
  session.state = Session::State::finalized;
  session.waiting = false;
  note_left(roster_.processes[id.process], session.protocol);
}

// Brokers notice the loss of one another, and know better what to say about it.
void Tracker::note_runtime(ConnectionId id, bool says_broker) {
  Session& session = roster_.session(id);
  if (!session.open()) return;
  session.of_broker |= says_broker || (session.protocol == Protocol::pmi &&
                                       generation_of(id).store.find(own_verdict_key));
  Process& process = roster_.processes[id.process];
  process.in_runtime = !session.of_broker;
  if (says_broker && process.id == RankId{}) process.gives_own_verdict = true;
}

void Tracker::put(ConnectionId id, const wire::fast::Record& record) {
  Process& process = roster_.processes[id.process];
  if (!limits::fit(record.key, record.value)) {
    return reject(process, concat("put ", record.value.size(), " bytes under the key ",
                                  quote(record.key), "; the limits are ", limits::key,
                                  " bytes for a key and ", limits::value, " for a value"));
  }
  if (record.key == own_verdict_key && process.id == RankId{}) process.gives_own_verdict = true;
  if (generation_of(id).store.stage(record)) return;
  outbox_.report(Fact::store_overflowed, store_overflow(roster_.host_name));
}

void Tracker::enter_barrier(ConnectionId id) {
  Process& process = roster_.processes[id.process];
  const BarrierId barrier = process.current_barrier(roster_.session(id));
  if (!barriers_.enter(process, barrier)) return;
  Namespace::Generation& generation = generation_of(id);
  barriers_.arrive(barrier, {generation.store.take_staged(), std::exchange(generation.ring, {})});
}

BarrierId Tracker::enter_pmix(Process& process, BarrierId wanted, std::optional<Duration> timeout,
                              bool collects) {
  Members own;
  own.add(process.id.nspace, RankSet::below(nspace(process.id.nspace).size()));
  if (wanted.kind == WaitKind::barrier && wanted.members == own) {
    wanted = process.current_barrier(process.on(Protocol::pmix));
  } else {
    // It belongs to no one namespace, and all members must give it the same name.
    wanted.nspace = 0;
    wanted.protocol = Protocol::pmix;
    wanted.generation = process.on(Protocol::pmix).generation;
  }
  wanted.attempt = roster_.attempt_at(wanted);
  if (barriers_.enter(process, wanted, timeout, collects))
    outbox_.actions.emplace_back(Collect{wanted});
  return wanted;
}

void Tracker::commit(Process& process) {
  ++process.on(Protocol::pmix).commits;
  requests_.check_fetches(process.id);
}

std::vector<ConnectionId> Tracker::release(const Release& release) {
  std::vector<ConnectionId> released = barriers_.release(release);
  if (release.barrier.protocol != Protocol::pmi || released.empty()) return released;
  if (generation_of(released.front()).store.publish(release.data.puts)) return released;
  outbox_.report(Fact::store_overflowed, store_overflow(roster_.host_name));
  return {};
}

void Tracker::abort(Process& process, std::optional<long long> code, std::string_view message) {
  complain(process, rules::judge_abort(roster_, process, code, message));
}

void Tracker::reject(Process& process, std::string_view what) {
  complain(process, roster_.accuse(process, CauseKind::protocol, 1, what));
}

void Tracker::complain(Process& process, Cause cause) {
  if (process.complaint || process.disowned) return;
  roster_.note_sign(process);
  process.complaint = std::make_unique<Cause>(cause);
  if (roster_.ending_signal == 0) return outbox_.report(Fact::rank_aborted, std::move(cause));
  // The job is ending anyway. No barrier must wait for this rank while the others save their work.
  outbox_.report(Fact::rank_answered_signal, std::move(cause));
  disconnect_all(process);
}

void Tracker::disconnect(ConnectionId id) {
  Process& process = roster_.processes[id.process];
  Session& session = roster_.session(id);
  if (session.closed) return;
  if (session.protocol == Protocol::pmix) check_casualty(process);
  session.closed = true;
  const bool is_pmi_fd = &session == &process.on(Protocol::pmi);
  if (is_pmi_fd && !may_connect_without_pmi_fd(process)) process.cut_off = true;
  if (session.active()) process.disconnected_at = outbox_.now;
  // To close a connection that has been finalized is no sign, while the rank may open another.
  if (session.active() || session.protocol == Protocol::pmix || process.cut_off) {
    roster_.note_sign(process);
  }
  note_left(process, session.protocol);
}

// Ranks share the connector, so nothing shows that one has closed it. A rank that closes PMI_FD is
// taken to have closed both, unless an MPI library did that in finalizing, or libupmi is in use.
bool Tracker::may_connect_without_pmi_fd(const Process& process) const {
  const Session& inherited = process.on(Protocol::pmi);
  if (!has_connector_ || inherited.active()) return false;
  return inherited.state == Session::State::finalized ||
         std::ranges::any_of(process.sessions, [](const Session& each) {
           return each.open() && each.protocol == Protocol::pmi;
         });
}

void Tracker::disconnect_all(Process& process) {
  process.cut_off = true;
  for (int number = 0; number < std::ssize(process.sessions); ++number) {
    disconnect({process.index, number});
  }
  barriers_.note_left(process);
}

void Tracker::exited(Process& process, const Exit& exit) {
  process.exit = exit;
  process.exited_at = outbox_.now;
  if (process.disowned) return;
  check_casualty(process);
  if (!process.complaint) report_failure(process);
  disconnect_all(process);
}

// Call when the process's MPI program has ended, and before its session is closed.
void Tracker::check_casualty(Process& process) {
  if (process.is_casualty || !casualties::can_be_outlived(roster_, process)) return;
  process.is_casualty = true;
  outbox_.up.emplace_back(Casualty{process.id});
}

void Tracker::report_failure(const Process& process) {
  if (auto fault = rules::judge_casualty(roster_, process)) {
    return outbox_.report(fault->fact, std::move(fault->cause));
  }
  if (roster_.ending_signal != 0) {
    if (auto cause = rules::judge_exit_after(roster_.ending_signal, roster_, process)) {
      outbox_.report(Fact::rank_answered_signal, std::move(*cause));
    }
    if (!process.gives_own_verdict) return;
  }
  if (auto cause = rules::judge_exit(roster_, process)) {
    const Fact fact = rules::fact_of_exit(roster_, process, *cause);
    outbox_.report(fact, std::move(*cause));
  }
}

void Tracker::note_left(Process& process, Protocol protocol) {
  barriers_.note_left(process);
  if (protocol == Protocol::pmix) requests_.note_left(process);
}

Headcount Tracker::count_heads(const Census& census) const {
  Headcount count{.serial = census.serial,
                  .anyone_at_work = barriers_.any_collecting() || requests_.any_fetching(),
                  .steps = roster_.steps};
  // The cheap question comes first, and nearly always settles it.
  std::vector<std::pair<const Process*, const Wait*>> waiters;
  for (const Process& process : roster_.processes) {
    if (process.exit || process.disowned) continue;
    waiters.emplace_back(&process, process.current_wait());
    count.anyone_at_work |= waiters.back().second == nullptr;
  }
  for (const auto& [process, wait] : waiters) {
    if (count.anyone_at_work) break;
    // Only in a barrier of another session could such a rank do anything for the others.
    if (wait->in.protocol == Protocol::pmi && !census.crossed) continue;
    const int speaker =
        wait->in.protocol == Protocol::pmi ? process->speaker : process->on(Protocol::pmix).speaker;
    const bool has_begun_mpi =
        process->on(Protocol::pmi).active() || process->on(Protocol::pmix).active();
    count.anyone_at_work = platform_ == nullptr ||
                           !platform_->is_blocked(speaker, wait->in, census.crossed, has_begun_mpi);
    if (!count.stuck && (!wait->in.is_whole() || census.crossed)) {
      count.stuck = rules::judge_standstill(roster_, *process, wait->in);
    }
  }
  return count;
}

}  // namespace upmi::engine
