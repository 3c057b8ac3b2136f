#include "server/supervisor/ranks.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/engine/limits.hpp"
#include "server/look/crash_tracer.hpp"
#include "server/look/stack_sampler.hpp"
#include "server/process/children.hpp"
#include "server/process/filters.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {

using engine::ProcessId;

void Ranks::add(RankStart& start) {
  const int pid = start.progress.pid;
  running_.emplace(pid, start.id);
  engine_.started(start.id, pid);
  setup_.sockets.add(start.id, std::move(start.socket));
  if (start.share != nullptr) engine_.bound(start.id, start.share->binding());
  setup_.output.add(start.rank, start.streams);
  if (const auto exit = setup_.starter.take_early_exit(pid)) exited(pid, *exit);
}

bool Ranks::serve_requests() {
  const bool more = setup_.sockets.serve([] {});
  setup_.starter.catch_up();
  pmix::Gate* gate = setup_.starter.gate();
  return (gate != nullptr && gate->serve()) || more;
}

void Ranks::reap() {
  // What the ranks did before they exited tells who failed first.
  serve_requests();
  process::reap_children(
      [this](int pid, const Exit& exit) {
        if (setup_.traces_crashes) look::CrashTracer::notice_exit(pid);
        if (!running_.contains(pid)) setup_.starter.catch_up();
        pmix::Gate* gate = setup_.starter.gate();
        if (exited(pid, exit) || (gate != nullptr && gate->exited(pid, exit))) return;
        setup_.starter.note_exit(pid, exit);
        if (setup_.other_child_exited) setup_.other_child_exited(pid, exit);
      },
      [this](int tid) {
        // The stop may be the crash of a rank that has started during this loop.
        if (setup_.traces_crashes) setup_.starter.catch_up();
        look::CrashTracer::notice_stop(tid);
        look::StackSampler::notice_stop(tid);
      });
}

void Ranks::disown(int nspace) {
  for (const auto& [pid, id] : running_) {
    if (engine_.process(id).id.nspace == nspace) ::kill(-pid, SIGKILL);
  }
}

void Ranks::read_all(ProcessId id) {
  setup_.sockets.read_all(id);
  if (pmix::Gate* gate = setup_.starter.gate()) gate->read_all(id);
}

SignalSender::Recipient Ranks::recipient(ProcessId id, bool is_running) const {
  const engine::Process& rank = engine_.process(id);
  return {id, rank.pid, is_running, rank.unfinalized() ? rank.speaker : 0};
}

std::vector<SignalSender::Recipient> Ranks::recipients() const {
  std::vector<SignalSender::Recipient> all;
  all.reserve(running_.size() + lingering_.size());
  for (const auto& [pid, id] : running_) all.push_back(recipient(id, true));
  for (const auto& [id, rank] : lingering_) all.push_back(recipient(id, false));
  return all;
}

void Ranks::signal(const engine::SignalRanks& order) {
  was_asked_to_end_ |= is_terminating(order.signal);
  if (is_warning(order.signal)) last_warning_ = order.signal;
  sender_.send(recipients(), order, SignalSender::Strays::included);
}

void Ranks::terminate(const engine::Terminate& order) {
  for (const ProcessId id : order.aborted) kill_one(engine_.process(id).pid);
  std::vector<SignalSender::Recipient> survivors = recipients();
  std::erase_if(survivors, [&](const auto& each) {
    return !std::ranges::binary_search(order.others, each.id);
  });
  was_asked_to_end_ = true;
  for (const int signal : {SIGCONT, SIGTERM})
    sender_.send(survivors, {signal}, SignalSender::Strays::left_out);
}

void Ranks::kill_one(int pid) {
  const auto rank = running_.find(pid);
  if (rank == running_.end()) return;
  // A program that speaks for itself has no wrapper to look into, which keeps a large abort quick.
  if (const engine::Process& own = engine_.process(rank->second); own.wrapped || !own.init_at) {
    for (const int writer : {pid, own.speaker}) {
      for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
        if (const auto pipe = process::pipe_behind(writer, fd)) killed_.written_pipes.insert(*pipe);
      }
    }
  }
  if (setup_.has_report) usage_of_families_.emplace(rank->second, process::usage_of_family(pid));
  killed_.stopped_groups.insert(pid);
  ::kill(pid, SIGKILL);
  // The rest of its group is only stopped for now. A tee among them may hold its last words, and
  // StraySweep tells such filters from the others.
  ::kill(-pid, SIGSTOP);
  // Only now, or a shell that waits for it could go on to its next command.
  setup_.sockets.kill_speaker(rank->second);
}

void Ranks::kill(const std::vector<ProcessId>& spared) {
  // A job that wound down was never inspected, and SIGQUIT asks for core files.
  if (!looked_for_dumpers_) find_dumpers();
  // In the order of their pids, which is the order in which waitpid() looks for them.
  std::vector<int> pids;
  for (const auto& [pid, id] : running_) {
    if (dumpers_.contains(pid)) continue;
    if (!std::binary_search(spared.begin(), spared.end(), id)) pids.push_back(pid);
  }
  std::sort(pids.begin(), pids.end());
  for (const int pid : pids) kill_one(pid);
  last_kill_or_exit_ = io::monotonic_now();
}

bool Ranks::check_killed() {
  check_dumpers();
  if (dumpers_.empty() && io::monotonic_now() - last_kill_or_exit_ >= limits::kill) {
    for (const auto& [pid, id] : std::exchange(running_, {})) {
      ::kill(-pid, SIGKILL);  // Its children never become ours.
      report_exit(id, {0, SIGKILL});
    }
  }
  return !running_.empty();
}

void Ranks::find_dumpers() {
  looked_for_dumpers_ = true;
  const Duration now = io::monotonic_now();
  for (const auto& [pid, id] : running_) {
    const auto dump = process::core_dump_in_family(pid);
    if (const auto crash = dump ? dump : postmortem_.held_in(pid))
      dumpers_.emplace(pid, Dumper{*crash, now, now + limits::core_dump, !dump});
  }
}

void Ranks::check_dumpers() {
  const Duration now = io::monotonic_now();
  std::erase_if(dumpers_, [&](const auto& each) {
    if (!engine_.ending().is_hurried() && now < each.second.spared_until) return false;
    kill_one(each.first);
    last_kill_or_exit_ = now;
    return true;
  });
  for (auto& [pid, dumper] : dumpers_) {
    if (process::has_ended(dumper.dump.pid)) {
      // A wrapper gets a last moment to pass the status on.
      dumper.spared_until = std::min(dumper.spared_until, now + engine::limits::exit_grace);
    } else if (!dumper.is_held && now - dumper.since >= limits::noticeable) {
      engine_.remark(
          {"core file",
           concat(describe(engine_.process(running_.at(pid)).id), " on ",
                  printable(engine_.roster().host_name), " is dumping core; waiting up to ",
                  format_duration(limits::core_dump), " for it, or until a second Ctrl-C")});
    }
  }
}

void Ranks::inspect() {
  // Enough for every socket to have its turn, even while ranks go on sending.
  for (std::size_t turns = running_.size() / 128 + 1; turns > 0; --turns) {
    if (!serve_requests()) break;
  }
  reap();
  find_dying();
  memory_kills_.inspect();
}

void Ranks::find_dying() {
  find_dumpers();
  for (const auto& [id, rank] : lingering_) {
    if (!awaits_postmortem(id, rank)) continue;
    read_all(id);
    engine_.ending().found_dying(id);
  }
  for (const auto& [pid, id] : running_) {
    if (const auto dumper = dumpers_.find(pid); dumper != dumpers_.end()) {
      engine_.ending().found_dying(id, dumper->second.dump.signal, dumper->second.is_held);
      continue;
    }
    const bool dying = process::is_dying(pid);
    const engine::Session& pmix = engine_.process(id).on(Protocol::pmix);
    const bool pmi_ends = !dying && setup_.sockets.speaker_is_dying(id);
    const bool pmix_ends = !dying && pmix.open() && pmix.speaker != 0 && pmix.speaker != pid &&
                           process::is_dying(pmix.speaker);
    if (dying || pmi_ends || pmix_ends) read_all(id);
    if (dying) engine_.ending().found_dying(id);
    if (pmi_ends) setup_.sockets.hang_up_speaker(id);
    if (pmix_ends && pmix.open()) engine_.hang_up({id, Protocol::pmix});
  }
}

bool Ranks::exited(int pid, const Exit& exit) {
  const auto rank = running_.extract(pid);
  if (rank.empty()) {
    sender_.note_exit(pid, exit);
    for (auto& [id, wrapper] : lingering_) {
      if (wrapper.survivor == pid && is_end_by_warning(wrapper.exit) && exit.status() != 0)
        wrapper.exit = exit;
    }
    return false;
  }
  dumpers_.erase(pid);
  last_kill_or_exit_ = io::monotonic_now();
  if (exit.status() > signal_status_base && !killed_.stopped_groups.contains(pid))
    memory_kills_.examine(rank.mapped(), exit);
  postmortem_.examine(rank.mapped(), exit);
  const Lingering reaped{exit, last_kill_or_exit_, survivor_of_warning(rank.mapped(), exit)};
  if (lingers(rank.mapped(), reaped)) {
    lingering_.emplace(rank.mapped(), reaped);
  } else {
    report_exit(rank.mapped(), exit);
  }
  return true;
}

// A scheduler that signals every process kills the wrappers that have no trap for its warning. A
// wrapper with a trap often passes the warning on, and then exits without waiting.
int Ranks::survivor_of_warning(ProcessId id, const Exit& exit) const {
  if (exit.status() == 0 || is_sudden_death(exit.status())) return 0;
  // The wrapper may die of the warning before the scheduler has come to upmi.
  const int warning = is_warning(exit.signal) ? exit.signal : last_warning_;
  if (warning == 0) return 0;
  const int survivor = SignalSender::find_survivor(recipient(id, false), warning);
  if (survivor != 0 || last_warning_ == 0) return survivor;
  // A trap may have passed the warning on as SIGTERM.
  return SignalSender::find_survivor(recipient(id, false), SIGTERM);
}

// Unless the warning itself has ended the wrapper, the survivor may be a mere monitor.
Duration Ranks::time_for_survivor(const Exit& exit) const {
  return setup_.rules.kill_after.value_or(is_end_by_warning(exit)
                                              ? Duration{engine::limits::saving_after_warning}
                                              : Duration{default_kill_after});
}

// A crash that ends the job is reported at once, and Teardown waits for the postmortem. A failure
// that the job outlives is put into words when it is reported, so the report has to wait. Later
// failures wait behind it, since the first to be reported gets the blame.
bool Ranks::awaits_postmortem(ProcessId id, const Lingering& rank) const {
  if (rank.exit.status() == 0 || !postmortem_.is_searching() || engine_.ending().is_hurried())
    return false;
  const engine::Process& process = engine_.process(id);
  if (!setup_.rules.keep_going && !setup_.rules.ulfm && !process.finalized()) return false;
  return postmortem_.is_searching_for(process.pid) ||
         std::ranges::any_of(lingering_, [&](const auto& other) {
           return other.second.since < rank.since &&
                  postmortem_.is_searching_for(engine_.process(other.first).pid);
         });
}

bool Ranks::lingers(ProcessId id, const Lingering& rank) {
  const Duration waited = io::monotonic_now() - rank.since;
  if (awaits_postmortem(id, rank)) return true;
  // A wrapper often dies before the program in it has saved its work.
  if (is_cleaning_up_after_signal()) return !was_asked_to_end_ || sender_.any_left_of(id);
  if (!engine_.ending().is_running()) return false;
  if (rank.survivor != 0)
    return waited < time_for_survivor(rank.exit) && process::is_running_or_unreaped(rank.survivor);
  // The scheduler may be signalling every process, and not have come to upmi yet.
  return is_end_by_signal(rank.exit) && waited < engine::limits::signal_skew_for(setup_.rules);
}

bool Ranks::check_lingering() {
  std::multimap<Duration, ProcessId> due;  // In the order of their exits.
  for (const auto& [id, rank] : lingering_) {
    if (!lingers(id, rank)) due.emplace(rank.since, id);
  }
  for (const auto& [since, id] : due) report_exit(id, lingering_.extract(id).mapped().exit);
  return sender_.release_shells() || !lingering_.empty();
}

void Ranks::report_exit(ProcessId id, const Exit& exit) {
  read_all(id);
  setup_.sockets.close(id);
  if (pmix::Gate* gate = setup_.starter.gate()) gate->close(id);
  // A wrapper that has died of the signal could not pass on the status of its program.
  Exit reported = is_end_by_signal(exit) ? sender_.program_exit(id).value_or(exit) : exit;
  reported.usage.raise_to(exit.usage);
  if (const auto family = usage_of_families_.extract(id)) reported.usage.raise_to(family.mapped());
  engine_.exited(id, reported);
}

}  // namespace upmi::supervisor
