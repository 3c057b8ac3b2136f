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

}  // namespace

Engine::Engine(const Job& job, const Site& site)
    : site_(site),
      with_records_(!job.spec.report_path.empty()),
      grace_(job.spec.rules.grace),
      roster_{site.host_name},
      tracker_(job, site.host, roster_, outbox_),
      service_({site.host, site.tree.hosts, job.spec.trace, site.platform}, roster_, tracker_,
               outbox_),
      reducer_(site.tree, job.placement, site.host) {
  if (site.host == 0) judge_.emplace(job.spec.rules, outbox_);
  check_exits();
}

std::optional<Action> Engine::next() {
  while (outbox_.actions.empty()) {
    if (!outbox_.down.empty()) {
      from_parent(take_front(outbox_.down));
    } else if (!outbox_.up.empty()) {
      from_tracker(take_front(outbox_.up));
    } else {
      return std::nullopt;
    }
  }
  return take_front(outbox_.actions);
}

void Engine::advance(Time now) {
  if (suspended_) time_suspended_ = now - outbox_.now;
  outbox_.now = now - time_suspended_;
  if (judge_) judge_->advance();
  if (grace_until_ && outbox_.now >= *grace_until_) end_grace();
  if (spare_until_ && outbox_.now >= *spare_until_) kill({});
}

std::optional<Time> Engine::deadline() const {
  const Time soonest = std::min({judge_ ? judge_->deadline() : never, spare_until_.value_or(never),
                                 grace_until_.value_or(never)});
  if (soonest == never || suspended_) return std::nullopt;
  return soonest + time_suspended_;
}

void Engine::started(ProcessId id, int pid) {
  Process& process = roster_.processes[id];
  process.started = true;
  process.pid = pid;
  process.spawned_at = outbox_.now;
  ++started_;
}

void Engine::receive(ProcessId id, std::string_view bytes) {
  if (frozen()) return;
  service_.receive(id, bytes);
  service_.check_starvation();
}

void Engine::hang_up(ProcessId id, Protocol protocol) {
  tracker_.disconnect(roster_.processes[id], protocol);
  service_.check_starvation();
}

void Engine::exited(ProcessId id, const Exit& exit) {
  tracker_.exited(roster_.processes[id], exit);
  service_.check_starvation();
  ++exited_;
  check_exits();
}

void Engine::pmix_connected(ProcessId id) {
  if (!frozen()) tracker_.init(roster_.processes[id], Protocol::pmix);
}

void Engine::pmix_finalized(ProcessId id) {
  if (!frozen()) tracker_.finalize(roster_.processes[id], Protocol::pmix);
}

void Engine::pmix_aborted(ProcessId id, int code, std::string_view message) {
  tracker_.abort(roster_.processes[id], code, message);
}

void Engine::pmix_fence(std::string_view data) { tracker_.enter_fence(data); }

void Engine::pmix_name(ProcessId id, NameVerb verb, std::string_view service,
                       std::string_view port) {
  if (!frozen()) service_.ask_name_for_pmix(id, verb, service, port);
}

void Engine::signalled(int signal, int source) {
  outbox_.up.emplace_back(Signalled{signal, source});
}

void Engine::fail(Cause cause) { outbox_.up.emplace_back(Fault{std::move(cause)}); }

void Engine::spawn_done(int nspace, std::string_view error) {
  service_.spawn_done(nspace, error);
  service_.check_starvation();
  check_exits();
}

void Engine::found_dying(ProcessId id, bool dumping_core) {
  if (phase_ == HostPhase::inspecting) inquest_.note_dying(id, dumping_core);
}

void Engine::inspected() {
  move_on(HostEvent::inspected);
  outbox_.up.emplace_back(Frozen{});
}

void Engine::cleaned_up(std::vector<std::string> remarks) {
  move_on(HostEvent::cleaned_up);
  Summary summary = inquest_.summarize(tracker_.strict(), with_records_);
  summary.remarks.insert(summary.remarks.begin(), remarks.begin(), remarks.end());
  outbox_.up.emplace_back(std::move(summary));
}

void Engine::from_tracker(Up message) {
  // A spawned namespace has no other host to wait for. The judge only learns that its barrier
  // closed.
  if (auto* arrived = std::get_if<Arrived>(&message); arrived && arrived->barrier.nspace != 0) {
    release({arrived->barrier, std::exchange(arrived->data, {})});
  }
  pass_up(reducer_.merge(0, std::move(message)));
}

void Engine::from_child(int host, Up message) {
  pass_up(reducer_.merge(branch_of(host), std::move(message)));
}

void Engine::lose_child(int host, Cause cause) {
  if (reducer_.has_finished(branch_of(host))) return;
  pass_up(reducer_.merge(branch_of(host), Fault{std::move(cause)}));
  pass_up(reducer_.lose(branch_of(host)));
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
  if (const auto* reply = std::get_if<NameReply>(&message)) {
    if (reply->host == site_.host) return service_.answer(*reply);
    const int child = site_.tree.next_hop(site_.host, reply->host);
    if (child >= 0) outbox_.actions.emplace_back(ToChildren{std::move(message), child});
    return;
  }
  const auto own_work = static_cast<std::ptrdiff_t>(outbox_.actions.size());
  obey(message);
  // The children come first, so that all hosts work at once.
  if (site_.tree.child_count(site_.host) > 0) {
    outbox_.actions.emplace(outbox_.actions.begin() + own_work, ToChildren{std::move(message)});
  }
}

void Engine::obey(const Down& message) {
  std::visit(Overloaded{
                 [&](const Release& each) { release(each); },
                 [&](const Departure& departure) { tracker_.note(departure); },
                 [&](const NameReply& /*reply*/) {},
                 [&](const RollCall& call) {
                   Absent absent = roster_.absent_from(call.barrier, site_.platform);
                   absent.serial = call.serial;
                   absent.longest_wait = roster_.longest_wait(call.barrier, outbox_.now);
                   outbox_.up.emplace_back(std::move(absent));
                 },
                 [&](const Forward& each) { forward(each.signal); },
                 [&](const Freeze& freeze) { move_on(HostEvent::freeze, freeze.trigger); },
                 [&](const End& each) { end(each); },
                 [&](const Hurry& /*hurry*/) { hurry(); },
             },
             message);
}

void Engine::release(const Release& release) {
  const std::vector<ProcessId> released = tracker_.release(release);
  if (released.empty()) return;
  if (release.barrier.protocol == Protocol::pmix) {
    outbox_.actions.emplace_back(ReleaseFence{release.data.pmix});
  } else {
    service_.release(released, release.data.ring);
  }
}

void Engine::end(const End& end) {
  if (end.kill && end.with_grace && grace_ > Duration{} && phase_ < HostPhase::killing) {
    grace_until_ = outbox_.now + grace_;
  }
  move_on(end.kill ? HostEvent::kill : HostEvent::finish);
  check_exits();
}

void Engine::hurry() {
  if (in_grace()) end_grace();
  outbox_.actions.emplace_back(Hurry{});
}

// Those that are spared for their exit status keep their short time.
void Engine::end_grace() {
  grace_until_.reset();
  inquest_.note_grace_over();
  outbox_.actions.emplace_back(
      Kill{spare_until_ ? inquest_.worth_sparing() : std::vector<ProcessId>{}});
}

void Engine::forward(int signal) {
  if (signal == SIGTSTP || signal == SIGCONT) suspended_ = signal == SIGTSTP;
  outbox_.actions.emplace_back(SignalRanks{signal});
  if (is_terminating(signal)) move_on(HostEvent::interrupted);
  check_exits();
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
    outbox_.actions.emplace_back(Inspect{});
  } else if (phase_ == HostPhase::killing) {
    kill(inquest_.worth_sparing());
  } else if (phase_ == HostPhase::cleaning_up) {
    spare_until_.reset();
    grace_until_.reset();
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
  if (exited_ < started_) return;
  // A rank that has not started yet still counts, unless it never will start.
  const auto is_over = [&](const Process& each) {
    return each.started || each.disowned || phase_ == HostPhase::winding_down;
  };
  if (!told_all_exited_ &&
      std::all_of(roster_.processes.rbegin(), roster_.processes.rend(), is_over)) {
    told_all_exited_ = true;
    outbox_.up.emplace_back(AllExited{});
  }
  move_on(HostEvent::no_rank_left);
}

}  // namespace upmi::engine
