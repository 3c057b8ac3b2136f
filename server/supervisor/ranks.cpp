#include "server/supervisor/ranks.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/io/signals.hpp"
#include "server/process/filters.hpp"

namespace upmi::supervisor {

using engine::ProcessId;

void Ranks::add(std::span<StartedRank> batch) {
  for (StartedRank& started : batch) {
    if (started.pid == 0) continue;
    running_.emplace(started.pid, started.id);
    engine_.started(started.id, started.pid);
    streams_.sockets.add(started.id, std::move(started.socket));
    if (started.share != nullptr) engine_.bound(started.id, started.share->binding());
    auto& [out, err] = started.streams;
    streams_.out.add(started.rank, std::move(out.pipe), std::move(out.file));
    streams_.err.add(started.rank, std::move(err.pipe), std::move(err.file));
  }
}

void Ranks::disown(int nspace) {
  for (const auto& [pid, id] : running_) {
    if (engine_.process(id).id.nspace == nspace) ::kill(-pid, SIGKILL);
  }
}

void Ranks::read_all(ProcessId id) {
  streams_.sockets.read_all(id);
  if (pmix::Gate* gate = streams_.queue.gate()) gate->read_all(id);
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
  killed_.stopped_groups.insert(pid);
  ::kill(pid, SIGKILL);
  // The rest of its group is only stopped for now. A tee among them may hold its last words, and
  // Aftermath tells such filters from the others.
  ::kill(-pid, SIGSTOP);
  // Only now, or a shell that waits for it could go on to its next command.
  streams_.sockets.kill_speaker(rank->second);
}

void Ranks::kill(const std::vector<ProcessId>& spared) {
  // A job that wound down was never inspected, and SIGQUIT asks for core files.
  if (!looked_for_dumpers_) find_dumpers();
  // In the order of their pids, which is the order in which waitpid() looks for them.
  std::vector<int> pids;
  for (const auto& [pid, id] : running_) {
    if (spares_dumpers_ && dumpers_.contains(pid)) continue;
    if (!std::binary_search(spared.begin(), spared.end(), id)) pids.push_back(pid);
  }
  std::sort(pids.begin(), pids.end());
  for (const int pid : pids) kill_one(pid);
  check_lingering();
}

void Ranks::find_dumpers() {
  looked_for_dumpers_ = true;
  for (const auto& [pid, id] : running_) {
    if (const auto dump = process::core_dump_in_family(pid)) dumpers_.emplace(pid, *dump);
  }
}

std::vector<RankId> Ranks::still_dumping() {
  std::erase_if(dumpers_, [&](const auto& each) {
    return !running_.contains(each.first) || !spares_dumpers_;
  });
  std::vector<RankId> ranks;
  ranks.reserve(dumpers_.size());
  for (const auto& [pid, dump] : dumpers_) ranks.push_back(engine_.process(running_.at(pid)).id);
  std::erase_if(dumpers_, [](const auto& each) { return process::has_ended(each.second.pid); });
  return ranks;
}

void Ranks::find_dying() {
  find_dumpers();
  for (const auto& [pid, id] : running_) {
    if (const auto dumper = dumpers_.find(pid); dumper != dumpers_.end()) {
      engine_.ending().found_dying(id, dumper->second.signal);
      continue;
    }
    const bool dying = process::is_dying(pid);
    const engine::Session& pmix = engine_.process(id).on(Protocol::pmix);
    const bool pmi_ends = !dying && streams_.sockets.speaker_is_dying(id);
    const bool pmix_ends = !dying && pmix.open() && pmix.speaker != 0 && pmix.speaker != pid &&
                           process::is_dying(pmix.speaker);
    if (dying || pmi_ends || pmix_ends) read_all(id);
    if (dying) engine_.ending().found_dying(id);
    if (pmi_ends) streams_.sockets.hang_up_speaker(id);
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
  examine(rank.mapped(), exit);
  const Lingering reaped{exit, io::monotonic_now(), survivor_of_warning(rank.mapped(), exit)};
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
  return kill_after_.value_or(is_end_by_warning(exit)
                                  ? Duration{engine::limits::saving_after_warning}
                                  : Duration{default_kill_after});
}

bool Ranks::lingers(ProcessId id, const Lingering& rank) {
  // A wrapper often dies before the program in it has saved its work.
  if (is_cleaning_up_after_signal()) return !was_asked_to_end_ || sender_.any_left_of(id);
  if (!engine_.ending().is_running()) return false;
  const Duration waited = io::monotonic_now() - rank.since;
  if (rank.survivor != 0)
    return waited < time_for_survivor(rank.exit) && process::is_running_or_unreaped(rank.survivor);
  // The scheduler may be signalling every process, and not have come to upmi yet.
  return is_end_by_signal(rank.exit) && waited < signal_skew_;
}

void Ranks::examine(ProcessId id, const Exit& exit) {
  const engine::Process& process = engine_.process(id);
  if (exit.status() <= signal_status_base || killed_.stopped_groups.contains(process.pid)) return;
  const NamespacePlan& plan = engine_.roster().namespaces.at(process.id.nspace).plan;
  if (auto death = postmortem_.examine(process, exit, plan.programs.at(process.appnum).directory)) {
    engine_.examined(id, std::move(*death));
  }
}

bool Ranks::check_lingering() {
  std::erase_if(lingering_, [&](const auto& each) {
    if (lingers(each.first, each.second)) return false;
    report_exit(each.first, each.second.exit);
    return true;
  });
  return sender_.release_shells() || !lingering_.empty();
}

void Ranks::abandon() {
  for (const auto& [pid, id] : std::exchange(running_, {})) {
    ::kill(-pid, SIGKILL);  // Its children never become ours.
    report_exit(id, {0, SIGKILL});
  }
}

void Ranks::report_exit(ProcessId id, const Exit& exit) {
  read_all(id);
  streams_.sockets.close(id);
  if (pmix::Gate* gate = streams_.queue.gate()) gate->close(id);
  // A wrapper that has died of the signal could not pass on the status of its program.
  engine_.exited(id, is_end_by_signal(exit) ? sender_.program_exit(id).value_or(exit) : exit);
}

}  // namespace upmi::supervisor
