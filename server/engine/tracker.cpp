#include "server/engine/tracker.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"
#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

Cause store_overflow(std::string_view host) {
  return {CauseKind::protocol, 1,
          concat("the job's keys and values passed the limit of ", limits::store >> 20, " MiB on ",
                 printable(host), "; exchange less through PMI"),
          std::string(host)};
}

Tracker::Tracker(const Job& job, Roster& roster, Outbox& outbox)
    : roster_(roster),
      outbox_(outbox),
      job_name_(job.name),
      memory_kinds_(job.spec.memory_kinds),
      universe_(std::max(job.universe, job.placement.size)),
      keep_going_(job.spec.rules.keep_going) {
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
    for (const Protocol protocol : protocols) disconnect(process, protocol);
  }
}

bool Tracker::strict() const {
  const auto is_company = [](const auto& each) {
    return each.first == 0 ? each.second.size() > 1 : !each.second.disowned;
  };
  return !keep_going_ && std::ranges::any_of(roster_.namespaces, is_company);
}

Namespace::Generation& Tracker::generation_of(const Process& process) {
  return nspace(process.id.nspace).generations[process.on(Protocol::pmi).generation];
}

std::string Tracker::kvsname_of(int nspace) const {
  return nspace == 0 ? job_name_ : concat(job_name_, "-s", nspace);
}

std::string Tracker::kvsname_of(const Process& process) const {
  const std::string name = kvsname_of(process.id.nspace);
  const std::uint32_t generation = process.on(Protocol::pmi).generation;
  return generation == 0 ? name : concat(name, "-g", generation);
}

void Tracker::init(Process& process, Protocol protocol, int speaker) {
  Session& session = process.on(protocol);
  if (protocol == Protocol::pmix && session.closed && !process.exit) {
    return reject(process, "connected to PMIx again, after a program that did not finalize");
  }
  // The two would read each other's replies from the one socket.
  if (session.open() && speaker != 0 && session.speaker != 0 && speaker != session.speaker) {
    return reject(process, concat("ran a helper (pid ", speaker,
                                  ") that initialised PMI in its name, while the rank itself had "
                                  "not finalized; run the helper with a launcher of its own"));
  }
  if (session.active() || session.closed) return;
  if (session.state == Session::State::finalized) ++session.generation;
  process.gives_own_verdict = false;
  session = {.state = Session::State::active,
             .generation = session.generation,
             .barrier = 1,
             .speaker = speaker};
  process.wrapped |= speaker != 0 && speaker != process.pid;
  if (!process.init_at) process.init_at = outbox_.now;
  if (protocol == Protocol::pmi) join_generation(process);
}

void Tracker::join_generation(Process& process) {
  Namespace& own = nspace(process.id.nspace);
  Namespace::Generation& generation = generation_of(process);
  const bool first = ++generation.connected == 1;
  if (first && process.on(Protocol::pmi).generation > 0) drop_past_generations(own);
  if (own.generations.size() > limits::generations) {
    return reject(process, concat("is more than ", limits::generations,
                                  " programs ahead of another rank of its host"));
  }
  if (generation.connected - generation.finished == 1) generation.store.publish(own.initial_keys);
}

void Tracker::drop_past_generations(Namespace& own) {
  std::uint32_t oldest = UINT32_MAX;
  for (ProcessId id = own.first; id < own.end(); ++id) {
    const Process& each = roster_.processes[id];
    if (each.on(Protocol::pmi).closed) continue;
    oldest = std::min(oldest, each.next_barrier(Protocol::pmi).first);
  }
  own.generations.erase(own.generations.begin(), own.generations.lower_bound(oldest));
}

void Tracker::finalize(Process& process, Protocol protocol) {
  Session& session = process.on(protocol);
  if (!session.open()) return;
  if (protocol == Protocol::pmi) {
    // A rank that comes late can pass no barrier here, so it needs none of these keys.
    Namespace::Generation& generation = generation_of(process);
    if (++generation.finished == generation.connected) generation.store = {};
  }
  session.state = Session::State::finalized;
  session.waiting = false;
  note_left(process, protocol);
}

void Tracker::put(Process& process, const wire::fast::Record& record) {
  if (!limits::fit(record.key, record.value)) {
    return reject(process, concat("put ", record.value.size(), " bytes under the key ",
                                  quote(record.key), "; the limits are ", limits::key,
                                  " bytes for a key and ", limits::value, " for a value"));
  }
  if (record.key == own_verdict_key && process.id == RankId{}) process.gives_own_verdict = true;
  if (!generation_of(process).store.stage(record)) outbox_.raise(store_overflow(roster_.host_name));
}

void Tracker::enter_barrier(Process& process) {
  const BarrierId barrier = process.current_barrier(Protocol::pmi);
  if (!barriers_.enter(process, barrier)) return;
  Namespace::Generation& generation = generation_of(process);
  barriers_.arrive(barrier, {generation.store.take_staged(), std::exchange(generation.ring, {})});
}

BarrierId Tracker::enter_pmix(Process& process, BarrierId wanted, std::optional<Duration> timeout) {
  Members own;
  own.add(process.id.nspace, RankSet::below(nspace(process.id.nspace).size()));
  if (wanted.kind == WaitKind::barrier && wanted.members == own) {
    wanted = process.current_barrier(Protocol::pmix);
  } else {
    // It belongs to no one namespace, and all members must give it the same name.
    wanted.nspace = 0;
    wanted.protocol = Protocol::pmix;
    wanted.generation = process.on(Protocol::pmix).generation;
  }
  wanted.attempt = roster_.attempt_at(wanted);
  if (barriers_.enter(process, wanted, timeout)) outbox_.actions.emplace_back(Collect{wanted});
  return wanted;
}

void Tracker::commit(Process& process) {
  ++process.on(Protocol::pmix).commits;
  requests_.check_fetches(process.id);
}

std::vector<ProcessId> Tracker::release(const Release& release) {
  std::vector<ProcessId> released = barriers_.release(release);
  if (release.barrier.protocol != Protocol::pmi || released.empty()) return released;
  if (generation_of(roster_.processes[released.front()]).store.publish(release.data.puts)) {
    return released;
  }
  outbox_.raise(store_overflow(roster_.host_name));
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
  outbox_.raise(std::move(cause));
}

void Tracker::disconnect(Process& process, Protocol protocol) {
  Session& session = process.on(protocol);
  if (session.closed) return;
  session.closed = true;
  if (session.active()) process.disconnected_at = outbox_.now;
  roster_.note_sign(process);
  note_left(process, protocol);
}

void Tracker::exited(Process& process, const Exit& exit) {
  process.exit = exit;
  process.exited_at = outbox_.now;
  if (process.disowned) return;
  if (auto cause = rules::judge_exit(roster_, process, strict()); cause && !process.complaint) {
    outbox_.raise(std::move(*cause), rules::exit_ends_job(process, keep_going_));
  }
  for (const Protocol protocol : protocols) disconnect(process, protocol);
}

void Tracker::note_left(Process& process, Protocol protocol) {
  barriers_.note_left(process);
  if (protocol == Protocol::pmix) requests_.note_left(process);
}

Headcount Tracker::count_heads(Platform* platform) const {
  Headcount count{.anyone_at_work = barriers_.any_collecting() || requests_.any_fetching(),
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
    if (wait->in.protocol == Protocol::pmi) continue;
    const int speaker = process->on(Protocol::pmix).speaker;
    count.anyone_at_work =
        platform == nullptr || !platform->is_blocked(speaker, wait->in.is_whole());
    if (!count.stuck && !wait->in.is_whole()) {
      count.stuck = rules::judge_standstill(roster_, *process, wait->in);
    }
  }
  return count;
}

}  // namespace upmi::engine
