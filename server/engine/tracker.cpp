#include "server/engine/tracker.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "libupmi/wire/segment.hpp"
#include "server/engine/limits.hpp"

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
  Group& world = groups_[0];
  world.size = job.placement.size;
  world.name = job.name;
  add_mapping(world.initial_keys, job.placement);
  for (const int rank : job.placement.ranks_on(host)) {
    roster_.processes.push_back({.id = {0, rank}, .appnum = appnum_of(job.spec.programs, rank)});
    ++world.local_size;
  }
}

void Tracker::add_group(int id, const Process& parent, const std::vector<Program>& programs,
                        std::string initial_keys) {
  Group& added = groups_[id];
  added.first = static_cast<ProcessId>(roster_.processes.size());
  added.name = concat(group(0).name, "-s", id);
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

void Tracker::disown_group(int id) {
  const Group& failed = group(id);
  for (int i = 0; i < failed.local_size; ++i) {
    Process& process = roster_.processes[failed.first + i];
    process.disowned = true;
    for (Session& session : process.sessions) session.closed = true;
  }
  while (roster_.processes.back().disowned && !roster_.processes.back().started) {
    roster_.processes.pop_back();
  }
  groups_.erase(id);
}

Group::Generation& Tracker::generation_of(const Process& process, Channel channel) {
  return group(process.id.group).generations[{channel, process.on(channel).generation}];
}

std::string Tracker::kvsname_of(const Process& process) const {
  const std::string& name = groups_.at(process.id.group).name;
  const std::uint32_t generation = process.on(Channel::wire).generation;
  return generation == 0 ? name : concat(name, "-g", generation);
}

void Tracker::init(Process& process, Channel channel) {
  Session& session = process.on(channel);
  if (channel == Channel::pmix && session.closed && !process.exit) {
    return reject(process, "connected to PMIx again, after a program that did not finalize");
  }
  if (session.active() || session.closed) return;
  if (session.state == Session::State::finalized) ++session.generation;
  process.gives_own_verdict = false;
  session.state = Session::State::active;
  session.barrier = 1;
  if (!process.init_at) process.init_at = outbox_.now;

  Group& own = group(process.id.group);
  Group::Generation& generation = generation_of(process, channel);
  const bool first = ++generation.connected == 1;
  if (first && session.generation > 0) drop_past_generations(own, channel);
  if (own.generations.size() > limits::generations) {
    return reject(process, concat("is more than ", limits::generations,
                                  " programs ahead of another rank of its host"));
  }
  if (channel == Channel::wire) {
    if (generation.connected - generation.finished == 1) generation.store.publish(own.initial_keys);
    return;
  }
  // libpmix hides a fence until all local ranks are in it. Connecting is the step that we see.
  const BarrierId connecting{process.id.group, channel, session.generation, 0};
  if (first) outbox_.up.emplace_back(Waiting{connecting});
  if (generation.connected == own.local_size) outbox_.up.emplace_back(Arrived{connecting});
  check_stranded(process, channel);
}

void Tracker::drop_past_generations(Group& own, Channel channel) {
  std::uint32_t oldest = UINT32_MAX;
  for (ProcessId id = own.first; id < own.first + own.local_size; ++id) {
    const Process& each = roster_.processes[id];
    if (!each.on(channel).closed) oldest = std::min(oldest, each.next_barrier(channel).generation);
  }
  own.generations.erase(own.generations.lower_bound({channel, 0}),
                        own.generations.lower_bound({channel, oldest}));
}

void Tracker::finalize(Process& process, Channel channel) {
  Session& session = process.on(channel);
  if (!session.active() || session.closed) return;
  // A rank that comes late can pass no barrier here, so it needs none of these keys.
  Group::Generation& generation = generation_of(process, channel);
  if (++generation.finished == generation.connected) generation.store = {};
  session.state = Session::State::finalized;
  session.waiting = false;
  depart({process.current_barrier(channel), process.id.rank, false});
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

void Tracker::enter_barrier(Process& process) { arrive(process, Channel::wire); }

void Tracker::enter_fence(std::string_view data) {
  for (Process& process : roster_.processes) {
    const Session& session = process.on(Channel::pmix);
    if (!session.active() || session.closed || session.waiting) continue;
    generation_of(process, Channel::pmix).brought.pmix += std::exchange(data, {});
    arrive(process, Channel::pmix);
  }
}

void Tracker::arrive(Process& process, Channel channel) {
  process.on(channel).waiting = true;
  if (!process.first_barrier_at) process.first_barrier_at = outbox_.now;
  const BarrierId barrier = process.current_barrier(channel);
  Group::Generation& generation = generation_of(process, channel);
  if (++generation.arrived == 1) outbox_.up.emplace_back(Waiting{barrier});
  check_stranded(process, channel);
  if (generation.arrived == group(barrier.group).local_size) {
    generation.brought.puts = generation.store.take_staged();
    outbox_.up.emplace_back(Arrived{barrier, std::exchange(generation.brought, {})});
  }
}

std::vector<ProcessId> Tracker::release(const Release& release) {
  const BarrierId& barrier = release.barrier;
  const auto own = groups_.find(barrier.group);
  if (own == groups_.end() || barrier.number == 0) return {};
  const auto generation = own->second.generations.find({barrier.channel, barrier.generation});
  if (generation == own->second.generations.end()) return {};

  if (!generation->second.store.publish(release.data.puts)) {
    raise(store_overflow(roster_.host_name));
    return {};
  }
  generation->second.arrived = 0;
  std::vector<ProcessId> released;
  for (ProcessId id = own->second.first; id < own->second.first + own->second.local_size; ++id) {
    Session& session = roster_.processes[id].on(barrier.channel);
    if (!session.waiting || session.generation != barrier.generation) continue;
    session.waiting = false;
    ++session.barrier;
    if (!session.closed) released.push_back(id);
  }
  return released;
}

void Tracker::abort(Process& process, std::optional<long long> code, std::string_view message) {
  int status = code ? static_cast<int>(*code & 0xff) : 1;
  if (status == 0 && code != 0) status = 1;
  std::string what = code ? concat("aborted with code ", *code) : "aborted";
  if (!message.empty()) append(what, ": ", printable(message, limits::value));
  complain(process, roster_.accuse(process, CauseKind::aborted, status, what));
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

void Tracker::disconnect(Process& process, Channel channel) {
  Session& session = process.on(channel);
  if (std::exchange(session.closed, true)) return;
  if (session.active()) process.disconnected_at = outbox_.now;
  roster_.note_sign(process);
  if (channel == Channel::wire || offers_pmix_) {
    depart({process.next_barrier(channel), process.id.rank, true});
  }
}

void Tracker::exited(Process& process, const Exit& exit) {
  process.exit = exit;
  process.exited_at = outbox_.now;
  if (process.disowned) return;
  if (auto cause = roster_.judge_exit(process, strict()); cause && !process.complaint) {
    const bool tolerated = process.finalized() || (keep_going_ && !process.awaited);
    raise(std::move(*cause), !tolerated);
  }
  for (const Channel channel : channels) disconnect(process, channel);
}

void Tracker::depart(const Departure& departure) {
  if (departure.missed.group == 0) outbox_.up.emplace_back(departure);
  note(departure);
}

void Tracker::note(const Departure& departure) {
  if (!departures_.note(departure)) return;
  for (const Process& process : roster_.processes) {
    if (process.id.group == departure.missed.group) {
      check_stranded(process, departure.missed.channel);
    }
  }
}

void Tracker::check_stranded(const Process& process, Channel channel) {
  const Session& session = process.on(channel);
  if (raised_ || !session.active() || session.closed || process.exit) return;
  const BarrierId barrier = process.current_barrier(channel);
  std::optional<int> deserter;
  if (session.waiting) {
    deserter = departures_.deserter_of(barrier);
  } else if (channel == Channel::pmix) {
    deserter = departures_.gone_before(barrier);
  }
  if (!deserter) return;
  // The deserter's host knows more, and puts it into its summary.
  const RankId id{barrier.group, *deserter};
  raise({CauseKind::deserted, 1, concat(describe(id), " left without entering ", describe(barrier)),
         "", id, barrier});
}

void Tracker::raise(Cause cause, bool ends_job) {
  if (raised_ && cause.kind != CauseKind::own_verdict) return;
  raised_ |= ends_job;
  outbox_.up.emplace_back(Fault{std::move(cause), ends_job});
}

}  // namespace upmi::engine
