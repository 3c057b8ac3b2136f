#include "server/supervisor/ranks.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/io/signals.hpp"
#include "server/process/filters.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {
namespace {

using engine::ProcessId;

process::Command command_for(const Program& program, const process::Environment& inherited) {
  return process::Command::prepare(program, program_environment(program, inherited));
}

}  // namespace

void Ranks::prepare(int host, Descriptor input) {
  launched_ranks_ = job_.placement.ranks_on(host);
  if (launched_ranks_.empty()) return;
  launched_.size = job_.placement.size;
  launched_.local_size = static_cast<int>(launched_ranks_.size());
  launched_.commands.resize(job_.spec.programs.size());
  const process::Environment inherited = launcher_environment(process::own_environment(), job_);
  for (ProcessId id = 0; id < launched_.local_size; ++id) {
    const int appnum = engine_.process(id).appnum;
    std::optional<process::Command>& command = launched_.commands.at(appnum);
    if (!command) command = command_for(job_.spec.programs[appnum], inherited);
  }
  launcher_.emplace(job_, host, std::move(input));
}

Ranks::Progress Ranks::start_some() {
  const Duration began = io::monotonic_now();
  std::optional<std::string> awaited;
  int count = 0;
  for (; count < std::min(batch_, launched_.local_size - next_); ++count) {
    awaited = launcher_.value().streams().prepare(engine_.process(next_ + count).id);
    if (awaited) break;
  }
  if (count > 0) start(launched_, next_, count);
  next_ += count;
  // On a busy host, a long batch would hold up an abort.
  const bool slow = io::monotonic_now() - began > std::chrono::milliseconds{30};
  batch_ = slow ? std::max(batch_ / 2, 2) : std::min(batch_ * 2, 128);
  return {next_ < launched_.local_size, std::move(awaited)};
}

void Ranks::start(const LocalNamespace& local, ProcessId first, int count) {
  std::vector<StartedRank> batch;
  batch.reserve(count);
  for (ProcessId id = first; id < first + count; ++id) {
    batch.push_back({id, engine_.process(id).id, engine_.process(id).appnum});
  }
  launcher_->start(local, batch);
  for (StartedRank& started : batch) {
    if (started.pid == 0) continue;
    running_.emplace(started.pid, started.id);
    engine_.started(started.id, started.pid);
    streams_.sockets.add(started.id, std::move(started.socket));
    streams_.out.add(started.rank, std::move(started.out));
    streams_.err.add(started.rank, std::move(started.err));
  }
  for (const StartedRank& started : batch) {
    if (started.error) throw StartError(*started.error);
  }
}

void Ranks::spawn(const engine::Spawn& request) {
  const engine::Process& parent = engine_.process(request.parent);
  const LocalNamespace& parents = parent.id.nspace == 0 ? launched_ : spawned_.at(parent.id.nspace);
  const process::Command& inherited = *parents.commands[parent.appnum];

  LocalNamespace local{.first = request.first};
  for (Program program : request.programs) {
    if (!program.directory.starts_with('/') && !inherited.directory.empty()) {
      program.directory = inherited.directory + '/' + program.directory;
    }
    local.commands.emplace_back(command_for(program, inherited.environment));
    local.size = local.local_size += program.count;
  }
  try {
    for (ProcessId id = local.first; id < local.first + local.size; ++id) {
      if (const auto path = launcher_.value().streams().prepare(engine_.process(id).id)) {
        throw StartError(1, concat("nothing reads ", quote(*path)));
      }
    }
    start(local, local.first, local.size);
  } catch (const std::exception&) {
    for (const auto& [pid, id] : running_) {
      if (engine_.process(id).id.nspace == request.nspace) ::kill(-pid, SIGKILL);
    }
    throw;
  }
  spawned_.emplace(request.nspace, std::move(local));
}

void Ranks::read_pmix_events() {
  if (pmix() == nullptr) return;
  using Kind = pmix::Event::Kind;
  using Verb = engine::NameVerb;
  for (const pmix::Event& event : pmix()->take_events()) {
    if (event.kind == Kind::fence) {
      engine_.pmix_fence(event.data);
      continue;
    }
    const auto found = std::lower_bound(launched_ranks_.begin(), launched_ranks_.end(), event.rank);
    if (found == launched_ranks_.end() || *found != event.rank) continue;
    const auto id = static_cast<ProcessId>(found - launched_ranks_.begin());
    if (event.kind == Kind::connected) {
      engine_.pmix_connected(id);
      // libpmix does not say which process it was. A program that links it is offered nothing else.
      if (job_.spec.pmi == PmiOffer::both && process::is_shell(engine_.process(id).pid))
        engine_.found_wrapper(id);
    }
    if (event.kind == Kind::finalized) engine_.pmix_finalized(id);
    if (event.kind == Kind::disconnected) engine_.hang_up(id, Protocol::pmix);
    if (event.kind == Kind::aborted) engine_.pmix_aborted(id, event.code, event.data);
    if (event.kind == Kind::publish) engine_.pmix_name(id, Verb::publish, event.data, event.port);
    if (event.kind == Kind::lookup) engine_.pmix_name(id, Verb::lookup, event.data, "");
    if (event.kind == Kind::unpublish) engine_.pmix_name(id, Verb::unpublish, event.data, "");
  }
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
    for (const int writer : {pid, streams_.sockets.speaker_of(rank->second)}) {
      for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
        if (const auto pipe = process::pipe_behind(writer, fd)) killed_.written_pipes.insert(*pipe);
      }
    }
  }
  killed_.stopped_groups.insert(pid);
  ::kill(pid, SIGKILL);
  streams_.sockets.kill_speaker(rank->second);
  // The rest of its group is only stopped for now. A tee among them may hold its last words, and
  // Aftermath tells such filters from the others.
  ::kill(-pid, SIGSTOP);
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
    if (process::family_is_dumping_core(pid)) dumpers_.insert(pid);
  }
}

std::vector<RankId> Ranks::still_dumping() {
  std::erase_if(dumpers_, [&](int pid) { return !running_.contains(pid) || !spares_dumpers_; });
  std::vector<RankId> ranks;
  ranks.reserve(dumpers_.size());
  for (const int pid : dumpers_) ranks.push_back(engine_.process(running_.at(pid)).id);
  std::erase_if(dumpers_, std::not_fn(process::family_is_dumping_core));
  return ranks;
}

void Ranks::find_dying() {
  find_dumpers();
  for (const auto& [pid, id] : running_) {
    if (dumpers_.contains(pid)) {
      engine_.found_dying(id, true);
      continue;
    }
    const bool dying = process::is_dying(pid);
    if (!dying && !streams_.sockets.speaker_is_dying(id)) continue;
    streams_.sockets.read_all(id);
    if (dying) {
      engine_.found_dying(id);
    } else {
      engine_.hang_up(id);
    }
  }
  read_pmix_events();
}

bool Ranks::exited(int pid, const Exit& exit) {
  const auto rank = running_.extract(pid);
  if (rank.empty()) return false;
  if (is_cleaning_up_after_signal() && asked_to_end_.contains(rank.mapped())) {
    lingering_.emplace(rank.mapped(), exit);
  } else {
    report_exit(rank.mapped(), exit);
  }
  return true;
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
  streams_.sockets.read_all(id);
  streams_.sockets.close(id);
  read_pmix_events();
  engine_.exited(id, exit);
}

}  // namespace upmi::supervisor
