#include "server/engine/engine.hpp"

#include <algorithm>
#include <csignal>

#include "server/engine/limits.hpp"
#include "server/engine/verdict_rules.hpp"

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
      roster_{site.host,
              site.host_name,
              {.keep_going = job.spec.rules.keep_going},
              job.spec.rules.ulfm},
      tracker_(job, site.has_connector, site.platform, roster_, outbox_),
      reducer_(site.tree, roster_),
      stacks_(site.tree, roster_, outbox_),
      ending_(job, roster_, tracker_.barriers(), stacks_, outbox_),
      pmi_(job.spec.trace, site.platform, roster_, tracker_, outbox_),
      pmix_(roster_, tracker_, ending_) {
  const bool can_sample = site.platform != nullptr && site.platform->can_sample_stacks();
  if (site.host == 0) judge_.emplace(job, site.tree, roster_, outbox_, can_sample);
  check_exits();
}

std::optional<Action> Engine::next() {
  while (outbox_.actions.empty()) {
    if (!outbox_.down.empty()) {
      from_parent(take_front(outbox_.down));
    } else if (!outbox_.up.empty()) {
      pass_up(reducer_.merge(site_.host, take_front(outbox_.up)));
    } else if (!ending_.settle()) {
      return std::nullopt;
    }
  }
  return take_front(outbox_.actions);
}

void Engine::advance(Time now) {
  if (is_clock_stopped()) time_suspended_ = now - outbox_.now;
  outbox_.now = now - time_suspended_;
  if (judge_) judge_->advance();
  stacks_.advance(now);
  ending_.advance();
}

std::optional<Time> Engine::deadline() const {
  const Time soonest = std::min(judge_ ? judge_->deadline() : never, ending_.deadline());
  const Time due =
      std::min(soonest == never || is_clock_stopped() ? never : soonest + time_suspended_,
               stacks_.deadline());
  return due == never ? std::nullopt : std::optional(due);
}

void Engine::started(ProcessId id, int pid) {
  Process& process = roster_.processes[id];
  process.started = true;
  process.pid = pid;
  process.spawned_at = outbox_.now;
  ++tracker_.nspace(process.id.nspace).started;
  ++roster_.running;
}

std::optional<ConnectionId> Engine::connect(ProcessId id) {
  const std::optional<ConnectionId> opened = tracker_.connect(roster_.processes[id]);
  if (!opened) return std::nullopt;
  pmi_.open(*opened);
  // What is still to be sent under that number was for the connection that had it before.
  std::erase_if(outbox_.actions, [&](const Action& action) {
    const auto* reply = std::get_if<Reply>(&action);
    return reply != nullptr && reply->process == id && reply->connection == opened->number;
  });
  return opened;
}

void Engine::receive(ConnectionId id, std::string_view bytes, int sender_pid) {
  if (ending_.ignores_requests()) return;
  pmi_.receive(id, bytes, sender_pid);
  pmi_.check_starvation();
}

void Engine::hang_up(ConnectionId id) {
  tracker_.disconnect(id);
  pmi_.check_starvation();
}

void Engine::exited(ProcessId id, const Exit& exit) {
  tracker_.exited(roster_.processes[id], exit);
  pmi_.check_starvation();
  Namespace& own = tracker_.nspace(roster_.processes[id].id.nspace);
  ++own.exited;
  check_exits(own);
  --roster_.running;
}

void Engine::signalled(int signal, SignalRoute route) {
  constexpr int routes = static_cast<int>(SignalRoute::last) + 1;
  outbox_.up.emplace_back(Signalled{signal, site_.host * routes + static_cast<int>(route)});
  // The ranks do not wait for the judge, which may be out of reach.
  if (!is_job_control(signal)) receive_signal(signal, route);
}

void Engine::launched(int nspace, std::string_view error) {
  Namespace& spawned = tracker_.nspace(nspace);
  if (!std::exchange(spawned.launching, false)) return;
  outbox_.up.emplace_back(Launched{nspace, std::string(error)});
  if (!error.empty()) disown(nspace);
}

void Engine::from_child(int host, Up message) {
  if (const auto* receipt = std::get_if<QueryReceived>(&message)) {
    return stacks_.hear(host, *receipt);
  }
  if (auto* report = std::get_if<StackReport>(&message)) {
    return stacks_.hear(host, std::move(*report));
  }
  pass_up(reducer_.merge(host, std::move(message)));
}

bool Engine::lose_child(int host, Cause cause) {
  const bool had_ranks = reducer_.has_had_ranks(host);
  stacks_.lose(host);
  if (!reducer_.has_finished(host)) {
    const Fact fact = had_ranks ? Fact::host_lost : Fact::spare_host_lost;
    pass_up(reducer_.merge(host, Fault{fact, std::move(cause), host}));
  }
  pass_up(reducer_.lose(host));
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
                 [&](const Casualty& each) { note_casualty(each); },
                 [&](const Answer& each) { answer(each); },
                 [&](const Fetch& each) { tracker_.requests().fetch(each.request); },
                 [&](const Launch& each) { launch(each.plan); },
                 [&](const Disown& each) { disown(each.nspace); },
                 [&](const Forget& each) { forget(each.nspace); },
                 [&](const Census& each) { outbox_.up.emplace_back(tracker_.count_heads(each)); },
                 [&](const RollCall& call) {
                   Absent absent = roster_.absent_from(call.barrier, site_.platform, outbox_.now);
                   absent.serial = call.serial;
                   outbox_.up.emplace_back(std::move(absent));
                 },
                 [&](const CheckOutput& each) { outbox_.actions.emplace_back(each); },
                 [&](const Forward& each) { receive_signal(each.signal, SignalRoute::judge); },
                 [&](const Order& order) {
                   ending_.obey(order);
                   check_exits();
                 },
                 [&](const StackQuery& query) { stacks_.begin(query); },
             },
             message);
}

void Engine::release(const Release& release) {
  const std::vector<ConnectionId> released = tracker_.release(release);
  if (release.has_failed()) reducer_.drop_what_is_over();
  if (release.barrier.protocol == Protocol::pmix) {
    outbox_.actions.emplace_back(ReleasePmix{release});
  } else if (!released.empty()) {
    pmi_.release(released, release.data.ring);
  }
}

void Engine::answer(const Answer& answer) {
  const std::optional<Protocol> protocol = tracker_.requests().take(answer);
  if (protocol == Protocol::pmi) pmi_.answer(answer);
  if (protocol == Protocol::pmix) outbox_.actions.emplace_back(AnswerPmix{answer});
}

void Engine::note_casualty(const Casualty& casualty) {
  roster_.casualties.add(casualty.rank);
  outbox_.actions.emplace_back(casualty);
  for (const Process& process : roster_.processes) tracker_.requests().check_lookups(process);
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
  if (ending_.is_running()) outbox_.actions.emplace_back(StartNamespace{plan.id});
  check_exits(added);
}

void Engine::disown(int nspace) {
  const auto failed = roster_.namespaces.find(nspace);
  if (nspace == 0 || failed == roster_.namespaces.end() || failed->second.disowned) return;
  tracker_.disown(failed->second);
  pmi_.check_starvation();
  outbox_.actions.emplace_back(Disown{nspace});
  check_exits(failed->second);
}

// The inquest knows processes by their numbers, so nothing is forgotten once it has begun.
void Engine::forget(int nspace) {
  const auto finished = roster_.namespaces.find(nspace);
  if (nspace == 0 || finished == roster_.namespaces.end() || !finished->second.told_all_exited ||
      finished->second.launching || !ending_.is_running()) {
    return;
  }
  ending_.inquest().keep_records(finished->second);
  pmi_.forget(finished->second);
  roster_.forget(nspace);
  tracker_.barriers().drop_those_of_forgotten_namespaces();
  reducer_.drop_what_is_over();
  outbox_.actions.emplace_back(Forget{nspace});
}

void Engine::receive_signal(int signal, SignalRoute route) {
  if (is_job_control(signal)) {
    suspended_ = signal == SIGTSTP;
    outbox_.actions.emplace_back(SignalRanks{signal});
    return;
  }
  ending_.receive_signal(signal, route);
  check_exits();
}

void Engine::check_exits() {
  for (auto& [id, nspace] : roster_.namespaces) check_exits(nspace);
}

void Engine::check_exits(Namespace& nspace) {
  const bool winding_down = ending_.is_winding_down();
  if (winding_down && nspace.launching) launched(nspace.plan.id, "the job is ending");
  // A rank that has not started yet still counts, unless it never will start.
  const bool all_started = nspace.started == nspace.local_size || nspace.disowned || winding_down;
  if (nspace.told_all_exited || !all_started || nspace.exited < nspace.started) return;
  nspace.told_all_exited = true;
  const auto first = roster_.processes.begin() + nspace.first;
  const bool any_survived = std::any_of(first, first + nspace.local_size, rules::has_survived);
  outbox_.up.emplace_back(AllExited{nspace.plan.id, any_survived});
}

}  // namespace upmi::engine
