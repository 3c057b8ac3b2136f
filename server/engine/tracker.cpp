#include "server/engine/tracker.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "libupmi/wire/segment.hpp"
#include "server/engine/limits.hpp"
#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {
namespace {

// MPICH tells a spawned rank under this key where its parent is blocked, waiting for it.
constexpr std::string_view parent_port_key = "PARENT_ROOT_PORT_NAME";

void add_mapping(std::string& records, const Placement& placement) {
  if (const auto mapping = placement.mapping()) {
    wire::fast::append_record(records, {"PMI_process_mapping", *mapping});
  }
}

}  // namespace

Cause store_overflow(std::string_view host) {
  return {CauseKind::protocol, 1,
          concat("the job's keys and values passed the limit of ", limits::store >> 20, " MiB on ",
                 printable(host), "; exchange less through PMI"),
          std::string(host)};
}

Tracker::Tracker(const Job& job, int host, Roster& roster, Outbox& outbox)
    : roster_(roster),
      outbox_(outbox),
      keep_going_(job.spec.rules.keep_going),
      offers_pmix_(offers_pmix(job.spec.pmi)) {
  Namespace& world = namespaces_[0];
  world.size = job.placement.size;
  world.name = job.name;
  add_mapping(world.initial_keys, job.placement);
  for (const int rank : job.placement.ranks_on(host)) {
    roster_.processes.push_back({.id = {0, rank}, .appnum = appnum_of(job.spec.programs, rank)});
    ++world.local_size;
  }
}

void Tracker::add_namespace(int id, const Process& parent, const std::vector<Program>& programs,
                            std::string initial_keys) {
  Namespace& added = namespaces_[id];
  added.first = static_cast<ProcessId>(roster_.processes.size());
  added.name = concat(nspace(0).name, "-s", id);
  added.spawner = kvsname_of(parent);
  const std::string_view runs[] = {initial_keys};
  const bool awaited = wire::segment::find(wire::segment::build(runs), parent_port_key).has_value();
  int appnum = 0;
  for (const Program& program : programs) {
    for (int n = 0; n < program.count; ++n) {
      roster_.processes.push_back({.id = {id, added.size++}, .appnum = appnum, .awaited = awaited});
    }
    ++appnum;
  }
  added.local_size = added.size;
  added.initial_keys = std::move(initial_keys);
  add_mapping(added.initial_keys, Placement::on_one_host(added.size));
}

void Tracker::disown_namespace(int id) {
  const Namespace& failed = nspace(id);
  for (int i = 0; i < failed.local_size; ++i) {
    Process& process = roster_.processes[failed.first + i];
    process.disowned = true;
    for (Session& session : process.sessions) session.closed = true;
  }
  while (roster_.processes.back().disowned && !roster_.processes.back().started) {
    roster_.processes.pop_back();
  }
  namespaces_.erase(id);
}

Namespace::Generation& Tracker::generation_of(const Process& process, Protocol protocol) {
  return nspace(process.id.nspace).generations[{protocol, process.on(protocol).generation}];
}

std::string Tracker::kvsname_of(const Process& process) const {
  const std::string& name = namespaces_.at(process.id.nspace).name;
  const std::uint32_t generation = process.on(Protocol::pmi).generation;
  return generation == 0 ? name : concat(name, "-g", generation);
}

void Tracker::init(Process& process, Protocol protocol) {
  Session& session = process.on(protocol);
  if (protocol == Protocol::pmix && session.closed && !process.exit) {
    return reject(process, "connected to PMIx again, after a program that did not finalize");
  }
  if (session.active() || session.closed) return;
  if (session.state == Session::State::finalized) ++session.generation;
  process.gives_own_verdict = false;
  session.state = Session::State::active;
  session.barrier = 1;
  session.since = outbox_.now;
  if (!process.init_at) process.init_at = outbox_.now;

  Namespace& own = nspace(process.id.nspace);
  Namespace::Generation& generation = generation_of(process, protocol);
  const bool first = ++generation.connected == 1;
  if (first && session.generation > 0) drop_past_generations(own, protocol);
  if (own.generations.size() > limits::generations) {
    return reject(process, concat("is more than ", limits::generations,
                                  " programs ahead of another rank of its host"));
  }
  if (protocol == Protocol::pmi) {
    if (generation.connected - generation.finished == 1) generation.store.publish(own.initial_keys);
    return;
  }
  // libpmix hides a fence until all local ranks are in it. Connecting is the step that we see.
  const BarrierId connecting{process.id.nspace, protocol, session.generation, 0};
  if (first) outbox_.up.emplace_back(Waiting{connecting});
  if (generation.connected == own.local_size) outbox_.up.emplace_back(Arrived{connecting});
  check_stranded(process, protocol);
}

void Tracker::drop_past_generations(Namespace& own, Protocol protocol) {
  std::uint32_t oldest = UINT32_MAX;
  for (ProcessId id = own.first; id < own.first + own.local_size; ++id) {
    const Process& each = roster_.processes[id];
    if (!each.on(protocol).closed)
      oldest = std::min(oldest, each.next_barrier(protocol).generation);
  }
  own.generations.erase(own.generations.lower_bound({protocol, 0}),
                        own.generations.lower_bound({protocol, oldest}));
}

void Tracker::finalize(Process& process, Protocol protocol) {
  Session& session = process.on(protocol);
  if (!session.active() || session.closed) return;
  // A rank that comes late can pass no barrier here, so it needs none of these keys.
  Namespace::Generation& generation = generation_of(process, protocol);
  if (++generation.finished == generation.connected) generation.store = {};
  session.state = Session::State::finalized;
  session.waiting = false;
  depart({process.current_barrier(protocol), process.id.rank, false});
}

void Tracker::put(Process& process, const wire::fast::Record& record) {
  if (!limits::fit(record.key, record.value)) {
    return reject(process, concat("put ", record.value.size(), " bytes under the key ",
                                  quote(record.key), "; the limits are ", limits::key,
                                  " bytes for a key and ", limits::value, " for a value"));
  }
  if (record.key == own_verdict_key && process.id == RankId{}) process.gives_own_verdict = true;
  if (!generation_of(process).store.stage(record)) raise(store_overflow(roster_.host_name));
}

void Tracker::enter_barrier(Process& process) { arrive(process, Protocol::pmi); }

void Tracker::enter_fence(std::string_view data) {
  for (Process& process : roster_.processes) {
    const Session& session = process.on(Protocol::pmix);
    if (!session.active() || session.closed || session.waiting) continue;
    generation_of(process, Protocol::pmix).brought.pmix += std::exchange(data, {});
    arrive(process, Protocol::pmix);
  }
}

void Tracker::arrive(Process& process, Protocol protocol) {
  process.on(protocol).waiting = true;
  process.on(protocol).since = outbox_.now;
  if (!process.first_barrier_at) process.first_barrier_at = outbox_.now;
  const BarrierId barrier = process.current_barrier(protocol);
  Namespace::Generation& generation = generation_of(process, protocol);
  if (++generation.arrived == 1) outbox_.up.emplace_back(Waiting{barrier});
  check_stranded(process, protocol);
  if (generation.arrived == nspace(barrier.nspace).local_size) {
    generation.brought.puts = generation.store.take_staged();
    outbox_.up.emplace_back(Arrived{barrier, std::exchange(generation.brought, {})});
  }
}

std::vector<ProcessId> Tracker::release(const Release& release) {
  const BarrierId& barrier = release.barrier;
  const auto own = namespaces_.find(barrier.nspace);
  if (own == namespaces_.end() || barrier.number == 0) return {};
  const auto generation = own->second.generations.find({barrier.protocol, barrier.generation});
  if (generation == own->second.generations.end()) return {};

  if (!generation->second.store.publish(release.data.puts)) {
    raise(store_overflow(roster_.host_name));
    return {};
  }
  generation->second.arrived = 0;
  std::vector<ProcessId> released;
  for (ProcessId id = own->second.first; id < own->second.first + own->second.local_size; ++id) {
    Session& session = roster_.processes[id].on(barrier.protocol);
    if (!session.waiting || session.generation != barrier.generation) continue;
    session.waiting = false;
    ++session.barrier;
    if (!session.closed) released.push_back(id);
  }
  return released;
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
  raise(std::move(cause));
}

void Tracker::disconnect(Process& process, Protocol protocol) {
  Session& session = process.on(protocol);
  if (session.closed) return;
  session.closed = true;
  if (session.active()) process.disconnected_at = outbox_.now;
  roster_.note_sign(process);
  if (protocol == Protocol::pmi || offers_pmix_) {
    depart({process.next_barrier(protocol), process.id.rank, true});
  }
}

void Tracker::exited(Process& process, const Exit& exit) {
  process.exit = exit;
  process.exited_at = outbox_.now;
  if (process.disowned) return;
  if (auto cause = rules::judge_exit(roster_, process, strict()); cause && !process.complaint) {
    raise(std::move(*cause), rules::exit_ends_job(process, keep_going_));
  }
  for (const Protocol protocol : protocols) disconnect(process, protocol);
}

void Tracker::depart(const Departure& departure) {
  if (departure.missed.nspace == 0) outbox_.up.emplace_back(departure);
  note(departure);
}

void Tracker::note(const Departure& departure) {
  if (!departures_.note(departure)) return;
  for (const Process& process : roster_.processes) {
    if (process.id.nspace == departure.missed.nspace) {
      check_stranded(process, departure.missed.protocol);
    }
  }
}

void Tracker::check_stranded(const Process& process, Protocol protocol) {
  if (raised_) return;
  if (auto cause = rules::judge_wait(process, protocol, departures_)) raise(std::move(*cause));
}

void Tracker::raise(Cause cause, bool ends_job) {
  if (raised_ && cause.kind != CauseKind::own_verdict) return;
  raised_ |= ends_job;
  outbox_.up.emplace_back(Fault{std::move(cause), ends_job});
}

}  // namespace upmi::engine
