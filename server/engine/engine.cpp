#include "server/engine/engine.hpp"

#include <algorithm>
#include <csignal>

#include "server/engine/limits.hpp"

namespace upmi::engine {
namespace {

template <class Item>
Item take_front(std::deque<Item>& queue) {
  Item item = std::move(queue.front());
  queue.pop_front();
  return item;
}

// For the messages that only a barrier's members need.
const BarrierId* barrier_of(const Down& message) {
  if (const auto* opened = std::get_if<Opened>(&message)) return &opened->barrier;
  if (const auto* release = std::get_if<Release>(&message)) return &release->barrier;
  const auto* departure = std::get_if<Departure>(&message);
  return departure == nullptr ? nullptr : &departure->missed;
}

}  // namespace

Engine::Engine(const Job& job, const Site& site)
    : site_(site),
      rules_(job.spec.rules),
      roster_{site.host, site.host_name, rules_.keep_going},
      tracker_(job, site.has_connector, site.platform, roster_, outbox_),
      service_({job.spec.trace, site.platform}, roster_, tracker_, outbox_),
      reducer_(site.tree, roster_),
      lookout_(site.tree, roster_, outbox_),
      inquest_(roster_, !job.spec.report_path.empty()),
      signals_(limits::signal_skew_for(rules_), std::bind_front(&Engine::deliver, this)),
      respite_(roster_, tracker_.barriers(), outbox_) {
  const bool can_look = site.platform != nullptr && site.platform->can_look();
  if (site.host == 0) judge_.emplace(job, site.tree, roster_, outbox_, can_look);
  check_exits();
}

std::optional<Action> Engine::next() {
  while (outbox_.actions.empty()) {
    if (!outbox_.down.empty()) {
      from_parent(take_front(outbox_.down));
    } else if (!outbox_.sighted.empty()) {
      pass_up({take_front(outbox_.sighted)});
    } else if (!outbox_.up.empty()) {
      pass_up(reducer_.merge(0, take_front(outbox_.up)));
    } else if (!respite_.check()) {
      return std::nullopt;
    }
  }
  return take_front(outbox_.actions);
}

void Engine::advance(Time now) {
  if (suspended_) time_suspended_ = now - outbox_.now;
  outbox_.now = now - time_suspended_;
  if (judge_) judge_->advance();
  lookout_.advance(now);
  signals_.advance(outbox_.now);
  do_what_is_owed();
  if (grace_until_ && outbox_.now >= *grace_until_) end_grace();
  if (spare_until_ && outbox_.now >= *spare_until_) kill({});
}

std::optional<Time> Engine::deadline() const {
  const Time soonest =
      std::min({judge_ ? judge_->deadline() : never, spare_until_.value_or(never),
                grace_until_.value_or(never), signals_.deadline(), respite_.deadline(),
                owed_end_ && owed_end_due() > outbox_.now ? owed_end_due() : never});
  const Time due = std::min(soonest == never || suspended_ ? never : soonest + time_suspended_,
                            lookout_.deadline());
  return due == never ? std::nullopt : std::optional(due);
}

void Engine::started(ProcessId id, int pid) {
  Process& process = roster_.processes[id];
  process.started = true;
  process.pid = pid;
  process.spawned_at = outbox_.now;
  ++tracker_.nspace(process.id.nspace).started;
  ++running_;
}

std::optional<ConnectionId> Engine::connect(ProcessId id) {
  const std::optional<ConnectionId> opened = tracker_.connect(roster_.processes[id]);
  if (!opened) return std::nullopt;
  service_.open(*opened);
  // What is still to be sent under that number was for the connection that had it before.
  std::erase_if(outbox_.actions, [&](const Action& action) {
    const auto* reply = std::get_if<Reply>(&action);
    return reply != nullptr && reply->process == id && reply->connection == opened->number;
  });
  return opened;
}

void Engine::receive(ConnectionId id, std::string_view bytes, int sender_pid) {
  if (ignores_requests()) return;
  service_.receive(id, bytes, sender_pid);
  service_.check_starvation();
}

void Engine::hang_up(ConnectionId id) {
  tracker_.disconnect(id);
  service_.check_starvation();
}

void Engine::exited(ProcessId id, const Exit& exit) {
  tracker_.exited(roster_.processes[id], exit);
  service_.check_starvation();
  Namespace& own = tracker_.nspace(roster_.processes[id].id.nspace);
  ++own.exited;
  check_exits(own);
  --running_;
  check_ranks_left();
}

void Engine::pmix_connected(ProcessId id, int speaker) {
  if (!ignores_requests()) tracker_.init({id, Protocol::pmix}, speaker);
}

void Engine::pmix_finalized(ProcessId id) {
  if (!ignores_requests()) tracker_.finalize({id, Protocol::pmix});
}

void Engine::pmix_aborted(ProcessId id, int code, std::string_view message) {
  tracker_.abort(roster_.processes[id], code, message);
}

void Engine::pmix_rejected(ProcessId id, std::string_view what) {
  if (!ignores_requests()) tracker_.reject(roster_.processes[id], what);
}

std::optional<BarrierId> Engine::pmix_enter(ProcessId id, BarrierId wanted,
                                            std::optional<Duration> timeout) {
  Process& process = roster_.processes[id];
  if (process.waits.size() >= limits::open_waits) {
    pmix_rejected(id, concat("has more than ", limits::open_waits, " PMIx calls open at once"));
  }
  if (ignores_requests() || process.complaint || !process.on(Protocol::pmix).open())
    return std::nullopt;
  return tracker_.enter_pmix(process, std::move(wanted), timeout);
}

std::uint64_t Engine::pmix_ask(ProcessId id, Question question, Patience patience) {
  Process& process = roster_.processes[id];
  if (auto* spawn = std::get_if<Spawn>(&question)) {
    spawn->parents_kvsname = tracker_.kvsname_of(ConnectionId(id));
    spawn->pmix_generation = process.on(Protocol::pmix).generation;
  }
  return tracker_.requests().ask(process, Protocol::pmix, std::move(question), patience);
}

void Engine::pmix_collected(const BarrierId& barrier, std::string data) {
  tracker_.barriers().arrive(barrier, {.pmix = std::move(data)});
}

void Engine::signalled(int signal, SignalRoute route) {
  constexpr int routes = static_cast<int>(SignalRoute::last) + 1;
  outbox_.up.emplace_back(Signalled{signal, site_.host * routes + static_cast<int>(route)});
  // The ranks do not wait for the judge, which may be out of reach.
  if (!is_job_control(signal)) receive_signal(signal, route);
}

void Engine::fail(Cause cause) { outbox_.up.emplace_back(Fault{std::move(cause)}); }

void Engine::launched(int nspace, std::string_view error) {
  Namespace& spawned = tracker_.nspace(nspace);
  if (!std::exchange(spawned.launching, false)) return;
  outbox_.up.emplace_back(Launched{nspace, std::string(error)});
  if (!error.empty()) disown(nspace);
}

void Engine::idle(Respite respite) {
  respite_.note_idle(respite);
  do_what_is_owed();
}

void Engine::found_dying(ProcessId id, std::optional<int> core_signal) {
  if (phase_ == HostPhase::inspecting) inquest_.note_dying(id, core_signal);
}

void Engine::inspected() {
  move_on(HostEvent::inspected);
  owes_frozen_ = true;
  do_what_is_owed();
}

void Engine::looked(Sighting sighting) {
  lookout_.hear(site_.host, std::move(sighting));
  do_what_is_owed();
}

// Frozen waits too, or the ranks that one host is looking at would fail on losing those of another.
void Engine::do_what_is_owed() {
  if (lookout_.holds_kill()) return;
  if (std::exchange(owes_frozen_, false)) outbox_.up.emplace_back(Frozen{});
  // Without a judge, each host sees for itself when its grace is of no more use.
  if (launcher_lost_at_ && in_grace() && respite_.is_over()) end_grace();
  if (outbox_.now < owed_end_due()) return;
  if (const auto owed = std::exchange(owed_end_, std::nullopt)) end(*owed);
}

// A scheduler that ends a job sends SIGTERM to its hosts and to its batch script. The launcher may
// die with that script. The ranks still have their time, and the scheduler will kill what is left.
Time Engine::owed_end_due() const {
  if (!launcher_lost_at_ || !rules_.in_scheduler_job || site_.host == 0 ||
      phase_ > HostPhase::winding_down) {
    return {};
  }
  const Time lost_at = *launcher_lost_at_;
  if (!signals_.has_own_sigterm()) return lost_at + limits::signal_skew;
  if (respite_.is_over()) return lost_at;
  return rules_.kill_after ? lost_at + *rules_.kill_after : never;
}

void Engine::cleaned_up(std::vector<std::string> remarks) {
  move_on(HostEvent::cleaned_up);
  Summary summary = inquest_.summarize();
  summary.remarks.insert(summary.remarks.begin(), remarks.begin(), remarks.end());
  outbox_.up.emplace_back(std::move(summary));
}

void Engine::from_child(int host, Up message) {
  if (const auto* looking = std::get_if<Looking>(&message)) return lookout_.hear(host, *looking);
  if (auto* sighting = std::get_if<Sighting>(&message)) {
    return lookout_.hear(host, std::move(*sighting));
  }
  pass_up(reducer_.merge(branch_of(host), std::move(message)));
}

bool Engine::lose_child(int host, Cause cause) {
  const bool had_ranks = reducer_.has_had_ranks(host);
  lookout_.lose(host);
  if (reducer_.has_finished(branch_of(host))) return had_ranks;
  pass_up(reducer_.merge(branch_of(host), had_ranks ? Up(Fault{std::move(cause)})
                                                    : Up(SpareLost{host, std::move(cause)})));
  pass_up(reducer_.lose(branch_of(host)));
  return had_ranks;
}

void Engine::pass_up(std::vector<Up> messages) {
  for (Up& message : messages) {
    if (judge_) {
      judge_->hear(std::move(message));
    } else {
      outbox_.actions.emplace_back(ToParent{std::move(message)});
    }
  }
}

void Engine::from_parent(Down message) {
  if (const auto* answer = std::get_if<Answer>(&message)) return route(answer->host, message);
  if (const auto* fetch = std::get_if<Fetch>(&message)) return route(fetch->host, message);
  const auto own_work = static_cast<std::ptrdiff_t>(outbox_.actions.size());
  obey(message);
  // The children come first, so that all hosts work at once.
  if (site_.tree.child_count(site_.host) == 0) return;
  const auto place = [&] { return outbox_.actions.begin() + own_work; };
  const BarrierId* barrier = barrier_of(message);
  if (barrier == nullptr || (barrier->is_whole() && barrier->nspace == 0)) {
    outbox_.actions.emplace(place(), ToChildren{std::move(message)});
    return;
  }
  for (const int next : reducer_.branches_of(*barrier)) {
    if (next != site_.host) outbox_.actions.emplace(place(), ToChildren{message, next});
  }
}

void Engine::route(int host, Down message) {
  if (host == site_.host) return obey(message);
  const int child = site_.tree.next_hop(site_.host, host);
  if (child >= 0) outbox_.actions.emplace_back(ToChildren{std::move(message), child});
}

void Engine::obey(const Down& message) {
  std::visit(Overloaded{
                 [&](const Opened& each) { tracker_.barriers().open(each.barrier); },
                 [&](const Release& each) { release(each); },
                 [&](const Departure& each) { tracker_.barriers().doom(each); },
                 [&](const Answer& each) { answer(each); },
                 [&](const Fetch& each) { tracker_.requests().fetch(each.request); },
                 [&](const Launch& each) { launch(each.plan); },
                 [&](const Disown& each) { disown(each.nspace); },
                 [&](const Forget& each) { forget(each.nspace); },
                 [&](const Census& census) {
                   outbox_.up.emplace_back(tracker_.count_heads(census, site_.platform));
                 },
                 [&](const RollCall& call) {
                   Absent absent = roster_.absent_from(call.barrier, site_.platform);
                   absent.serial = call.serial;
                   absent.longest_wait = roster_.longest_wait(call.barrier, outbox_.now);
                   outbox_.up.emplace_back(std::move(absent));
                 },
                 [&](const Forward& each) { receive_signal(each.signal, SignalRoute::judge); },
                 [&](const Drain& drain) {
                   if (phase_ == HostPhase::running) respite_.begin(drain.respite, outbox_.now);
                 },
                 [&](const Freeze& freeze) { move_on(HostEvent::freeze, freeze.trigger); },
                 [&](const End& each) { end(each); },
                 [&](const Hurry& /*hurry*/) { hurry(); },
                 [&](const Look& look) { lookout_.begin(look); },
             },
             message);
}

void Engine::release(const Release& release) {
  const std::vector<ConnectionId> released = tracker_.release(release);
  if (release.timed_out) reducer_.drop_what_is_over();
  if (release.barrier.protocol == Protocol::pmix) {
    outbox_.actions.emplace_back(ReleasePmix{release});
  } else if (!released.empty()) {
    service_.release(released, release.data.ring);
  }
}

void Engine::answer(const Answer& answer) {
  const std::optional<Protocol> protocol = tracker_.requests().take(answer);
  if (protocol == Protocol::pmi) service_.answer(answer);
  if (protocol == Protocol::pmix) outbox_.actions.emplace_back(AnswerPmix{answer});
}

void Engine::launch(const NamespacePlan& plan) {
  std::int64_t ranks = 0;
  for (const Program& program : plan.programs) ranks += std::max(program.count, 0);
  const bool is_sound = plan.placement.is_valid(site_.tree.hosts) && plan.placement.size == ranks &&
                        ranks <= limits::spawned_ranks;
  if (!is_sound || roster_.namespaces.contains(plan.id)) return;
  Namespace& added = tracker_.add_namespace(plan);
  reducer_.add_namespace(added);
  added.launching = true;
  if (phase_ == HostPhase::running) outbox_.actions.emplace_back(StartNamespace{plan.id});
  check_exits(added);
}

void Engine::disown(int nspace) {
  const auto failed = roster_.namespaces.find(nspace);
  if (nspace == 0 || failed == roster_.namespaces.end() || failed->second.disowned) return;
  tracker_.disown(failed->second);
  service_.check_starvation();
  outbox_.actions.emplace_back(Disown{nspace});
  check_exits(failed->second);
}

// The inquest knows processes by their numbers, so nothing is forgotten once it has begun.
void Engine::forget(int nspace) {
  const auto finished = roster_.namespaces.find(nspace);
  if (nspace == 0 || finished == roster_.namespaces.end() || !finished->second.told_all_exited ||
      finished->second.launching || phase_ != HostPhase::running) {
    return;
  }
  inquest_.keep_records(finished->second);
  service_.forget(finished->second);
  roster_.forget(nspace);
  tracker_.barriers().drop_those_of_forgotten_namespaces();
  reducer_.drop_what_is_over();
  outbox_.actions.emplace_back(Forget{nspace});
}

void Engine::end(const End& end) {
  if (end.launcher_lost) {
    respite_.doom_all_barriers();
    if (!launcher_lost_at_) launcher_lost_at_ = outbox_.now;
  }
  if (lookout_.holds_kill() || outbox_.now < owed_end_due()) {
    owed_end_ = end;
    return;
  }
  if (in_grace() && !end.with_grace) end_grace();
  if (end.kill && end.with_grace && rules_.grace > Duration{} && phase_ < HostPhase::killing) {
    grace_until_ = outbox_.now + rules_.grace;
    roster_.ending_signal = SIGTERM;
    respite_.begin(Respite::grace);
  }
  move_on(end.kill ? HostEvent::kill : HostEvent::finish);
  check_exits();
}

void Engine::hurry() {
  lookout_.hurry();
  launcher_lost_at_.reset();
  if (owed_end_) owed_end_->launcher_lost = false;
  do_what_is_owed();
  if (in_grace()) end_grace();
  outbox_.actions.emplace_back(Hurry{});
}

// Those that are spared for their exit status keep their short time.
void Engine::end_grace() {
  grace_until_.reset();
  inquest_.note_grace_over();
  outbox_.actions.emplace_back(
      Kill{spare_until_ ? inquest_.worth_sparing() : std::vector<ProcessId>{}});
  check_ranks_left();
}

void Engine::receive_signal(int signal, SignalRoute route) {
  if (is_job_control(signal)) {
    suspended_ = signal == SIGTSTP;
    outbox_.actions.emplace_back(SignalRanks{signal});
    return;
  }
  signals_.receive(signal, route, outbox_.now);
  if (is_terminating(signal)) move_on(HostEvent::interrupted);
  check_exits();
}

void Engine::deliver(const SignalRanks& order) {
  if (phase_ > HostPhase::winding_down) return;
  outbox_.actions.emplace_back(order);
  if (!is_terminating(order.signal) || roster_.ending_signal != 0) return;
  roster_.ending_signal = order.signal;
  // With no limit on the ranks' time, a doomed barrier would otherwise hold them for good.
  respite_.begin(Respite::after_signal,
                 rules_.kill_after ? never : outbox_.now + default_kill_after);
}

// Makes the move that ending.hpp lists for `event`, and does what the new phase begins with.
void Engine::move_on(HostEvent event, const Cause& trigger) {
  const HostPhase before = phase_;
  phase_ = after(phase_, event);
  if (phase_ == before) return;
  // The ending has deadlines, which must pass even if the job was suspended.
  if (phase_ >= HostPhase::inspecting) suspended_ = false;
  // End may come without a Freeze, or before this host has answered it.
  if (before < HostPhase::frozen && frozen()) inquest_.freeze(outbox_.now);

  if (phase_ == HostPhase::inspecting) {
    inquest_.open(trigger);
    if (trigger.kind == CauseKind::host_lost) respite_.doom_all_barriers();
    outbox_.actions.emplace_back(Inspect{});
  } else if (phase_ == HostPhase::killing) {
    kill(inquest_.worth_sparing());
  } else if (phase_ == HostPhase::cleaning_up) {
    spare_until_.reset();
    outbox_.actions.emplace_back(CleanUp{.kill_strays = before == HostPhase::killing});
  }
}

void Engine::kill(std::vector<ProcessId> spared) {
  spare_until_.reset();
  if (!spared.empty()) spare_until_ = outbox_.now + limits::exit_grace;
  Terminate struck = inquest_.note_killed(spared, in_grace());
  if (in_grace()) {
    outbox_.actions.emplace_back(std::move(struck));
  } else {
    outbox_.actions.emplace_back(Kill{std::move(spared)});
  }
}

void Engine::check_exits() {
  for (auto& [id, nspace] : roster_.namespaces) check_exits(nspace);
  check_ranks_left();
}

// A host stays for all of the grace, since the barriers of other hosts need its Departures.
void Engine::check_ranks_left() {
  if (running_ == 0 && !in_grace()) move_on(HostEvent::no_rank_left);
}

void Engine::check_exits(Namespace& nspace) {
  const bool winding_down = phase_ == HostPhase::winding_down;
  if (winding_down && nspace.launching) launched(nspace.plan.id, "the job is ending");
  // A rank that has not started yet still counts, unless it never will start.
  const bool all_started = nspace.started == nspace.local_size || nspace.disowned || winding_down;
  if (nspace.told_all_exited || !all_started || nspace.exited < nspace.started) return;
  nspace.told_all_exited = true;
  outbox_.up.emplace_back(AllExited{nspace.plan.id});
}

}  // namespace upmi::engine
