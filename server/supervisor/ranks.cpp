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

void Ranks::signal(int signal) {
  for (const auto& [pid, id] : running_) {
    if (is_terminating(signal)) {
      ask_to_end(id, signal);
    } else {
      ::kill(-pid, signal);
    }
  }
}

void Ranks::terminate(const engine::Terminate& order) {
  for (const ProcessId id : order.aborted) kill_one(engine_.process(id).pid);
  for (const ProcessId id : order.others) {
    ask_to_end(id, SIGTERM);
    ::kill(-engine_.process(id).pid, SIGCONT);
  }
}

void Ranks::ask_to_end(ProcessId id, int signal) {
  asked_to_end_.insert(id);
  process::signal_all_but_filters(engine_.process(id).pid, signal);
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
      engine_.found_dying(id, dumper->second.signal);
      continue;
    }
    const bool dying = process::is_dying(pid);
    const engine::Session& pmix = engine_.process(id).on(Protocol::pmix);
    const bool pmi_ends = !dying && streams_.sockets.speaker_is_dying(id);
    const bool pmix_ends = !dying && pmix.open() && pmix.speaker != 0 && pmix.speaker != pid &&
                           process::is_dying(pmix.speaker);
    if (dying || pmi_ends || pmix_ends) read_all(id);
    if (dying) engine_.found_dying(id);
    if (pmi_ends) streams_.sockets.hang_up_speaker(id);
    if (pmix_ends && pmix.open()) engine_.hang_up({id, Protocol::pmix});
  }
}

bool Ranks::exited(int pid, const Exit& exit) {
  const auto rank = running_.extract(pid);
  if (rank.empty()) return false;
  examine(rank.mapped(), exit);
  if (is_cleaning_up_after_signal() && asked_to_end_.contains(rank.mapped())) {
    lingering_.emplace(rank.mapped(), exit);
  } else {
    report_exit(rank.mapped(), exit);
  }
  return true;
}

void Ranks::examine(ProcessId id, const Exit& exit) {
  const engine::Process& process = engine_.process(id);
  if (exit.status() <= signal_status_base || killed_.stopped_groups.contains(process.pid)) return;
  const NamespacePlan& plan = engine_.roster().namespaces.at(process.id.nspace).plan;
  if (auto death = postmortem_.examine(process, exit, plan.programs.at(process.appnum).directory)) {
    engine_.examined(id, std::move(*death));
  }
}

void Ranks::check_lingering() {
  std::erase_if(lingering_, [&](const auto& each) {
    if (is_cleaning_up_after_signal() && ::kill(-engine_.process(each.first).pid, 0) == 0)
      return false;
    report_exit(each.first, each.second);
    return true;
  });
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
  engine_.exited(id, exit);
}

}  // namespace upmi::supervisor
