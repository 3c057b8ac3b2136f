#include "server/supervisor/signal_sender.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "libupmi/base/text.hpp"
#include "server/process/children.hpp"
#include "server/process/filters.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {
namespace {

using engine::ProcessId;
using process::SignalTarget;

// The child of this process from which `pid` descends, or 0.
int child_above(int pid) {
  while (pid > 1 && parent_of(pid) != getpid()) pid = parent_of(pid);
  return pid > 1 ? pid : 0;
}

// The processes at which the walk for each rank begins: the rank, and those that its wrappers have
// left to us. A daemon has left the session, and is no part of any rank.
std::map<ProcessId, std::vector<int>> roots_of(std::span<const SignalSender::Recipient> ranks) {
  std::map<int, ProcessId> owners;  // By the pid of a root, or of its process group.
  for (const auto& rank : ranks) {
    owners[rank.group] = rank.id;
    if (rank.program != 0 && rank.program != rank.group)
      owners[child_above(rank.program)] = rank.id;
  }
  std::map<ProcessId, std::vector<int>> roots;
  for (const int child : process::list_children()) {
    const auto owner = owners.find(owners.contains(child) ? child : getpgid(child));
    if (owner != owners.end()) {
      roots[owner->second].push_back(child);
    } else if (getsid(child) == getsid(0)) {
      roots[SignalSender::no_rank].push_back(child);
    }
  }
  return roots;
}

// Whether the process may now be saving its work.
bool is_saving(const SignalTarget& target) {
  return target.handles_signal && !target.is_shell && !target.is_skipped && !target.is_helper &&
         target.guardian == 0;
}

// Ctrl-Z stops every process, as it does in a shell.
void send_to_groups(const std::vector<int>& roots, int signal) {
  std::set<int> groups;
  for (const int root : roots) {
    for (const int pid : process::family_of(root)) groups.insert(getpgid(pid));
  }
  for (const int group : groups) {
    if (group > 1 && group != getpgrp()) kill(-group, signal);
  }
}

}  // namespace

void SignalSender::send(std::span<const Recipient> ranks, const engine::SignalRanks& order,
                        Strays strays) {
  if (!process::proc_shows_own_processes()) {
    for (const Recipient& rank : ranks) {
      if (!order.already_sent) kill(-rank.group, order.signal);
    }
    return;
  }
  auto roots = roots_of(ranks);
  for (const Recipient& rank : ranks) send_to(rank, roots[rank.id], order);
  // upmi's own helpers are among the strays. They ignore every signal but these.
  if (strays == Strays::included && !is_job_control(order.signal))
    send_to({}, roots[no_rank], order);
}

void SignalSender::send_to(const Recipient& rank, const std::vector<int>& roots,
                           const engine::SignalRanks& order) {
  if (is_job_control(order.signal)) return send_to_groups(roots, order.signal);
  std::vector<SignalTarget> targets =
      process::find_signal_targets(roots, order.signal, rank.program);
  if (is_terminating(order.signal) && !endings_.contains(rank.id)) {
    order_ = order;
    ending_has_handler_ |= std::ranges::any_of(targets, [](const SignalTarget& each) {
      return !each.is_skipped && (each.handles_signal || each.has_exit_trap);
    });
    return add_targets(endings_[rank.id] = {rank.group}, targets);
  }
  // Any other signal is not meant to end anything, so it spares wrappers that would die of it.
  if (order.already_sent) return;
  std::erase_if(targets,
                [](const SignalTarget& each) { return each.is_skipped || each.guardian != 0; });
  bool is_handled = false;
  for (const SignalTarget& target : targets) {
    if (target.handles_signal) kill(target.pid, order.signal);
    is_handled |= target.handles_signal;
  }
  if (is_handled || !rank.is_running || endings_.contains(rank.id)) return;
  // A script with a trap on EXIT may trap this signal too, which /proc does not show.
  const auto script = std::ranges::find_if(targets, &SignalTarget::has_exit_trap);
  kill(script != targets.end() ? script->pid : rank.group, order.signal);
}

int SignalSender::find_survivor(const Recipient& rank, int signal) {
  if (!process::proc_shows_own_processes()) return 0;
  const std::vector<SignalTarget> targets =
      process::find_signal_targets(roots_of({&rank, 1})[rank.id], signal, rank.program);
  const auto survivor = std::ranges::find_if(targets, is_saving);
  return survivor == targets.end() ? 0 : survivor->pid;
}

void SignalSender::add_targets(Ending& ending, const std::vector<SignalTarget>& targets) {
  const bool any_saves = !order_.already_sent && std::ranges::any_of(targets, is_saving);
  for (const SignalTarget& target : targets) {
    if (!known_.insert(target.pid).second) continue;
    ending.targets.push_back(target);
    if (target.guardian != 0) continue;
    // The trap would run at once, and may remove the very folder that the program saves to.
    if (target.has_exit_trap && !target.is_skipped && any_saves) {
      if (!target.is_reading) kill(target.pid, SIGSTOP);
      ending.held_shells.push_back(target.pid);
    } else {
      ask_to_end(target);
    }
  }
}

void SignalSender::ask_to_end(const SignalTarget& target) const {
  if (!order_.already_sent && !target.is_skipped) kill(target.pid, order_.signal);
}

bool SignalSender::release_shells() {
  bool any_held = false;
  for (auto& [id, ending] : endings_) {
    if (ending.held_shells.empty()) continue;
    const auto saves_on = [](const SignalTarget& each) {
      return is_saving(each) && !process::has_ended(each.pid);
    };
    if (std::ranges::any_of(ending.targets, saves_on)) {
      any_held = true;
      continue;
    }
    for (const int shell : std::exchange(ending.held_shells, {})) {
      for (const int child : process::listed_children(concat(shell))) {
        if (const auto exit = process::exit_of_zombie(child)) note_exit(child, *exit);
      }
      kill(shell, order_.signal);
      kill(shell, SIGCONT);
    }
  }
  return any_held;
}

// The first walk can miss a process: one that was just being forked, or whose wrapper was just
// dying of the scheduler's own signal.
void SignalSender::adopt_orphans(Ending& ending) {
  const bool of_strays = ending.group == 0;
  if (!of_strays && kill(-ending.group, 0) != 0) return;
  std::vector<int> orphans = process::list_children();
  std::erase_if(orphans, [&](int pid) {
    return known_.contains(pid) ||
           (of_strays ? getsid(pid) != getsid(0) : getpgid(pid) != ending.group);
  });
  std::vector<SignalTarget> targets = process::find_signal_targets(orphans, order_.signal, 0);
  // A handler may have started the orphans, say to copy a checkpoint. So they get no signal.
  for (SignalTarget& target : targets) target.is_skipped |= ending_has_handler_;
  add_targets(ending, targets);
}

// Passes the signal on to the processes whose guardian has ended, and to what they have started
// since the first walk.
void SignalSender::end_unguarded(Ending& ending) {
  std::vector<int> unguarded;
  for (SignalTarget& target : ending.targets) {
    if (target.guardian == 0 ||
        std::ranges::count(ending.targets, target.guardian, &SignalTarget::pid))
      continue;
    target.guardian = 0;
    if (!target.is_skipped) unguarded.push_back(target.pid);
  }
  const std::vector<SignalTarget> families =
      process::find_signal_targets(unguarded, order_.signal, 0);
  for (const int pid : unguarded) ask_to_end({.pid = pid});
  add_targets(ending, families);
}

bool SignalSender::any_left_of(ProcessId id) {
  if (!endings_.contains(id)) return false;
  Ending& ending = endings_.at(id);
  std::vector<SignalTarget>& targets = ending.targets;
  // A child of ours counts until it is reaped, since its status is wanted.
  std::erase_if(
      targets, [](const SignalTarget& each) { return !process::is_running_or_unreaped(each.pid); });
  adopt_orphans(ending);
  end_unguarded(ending);
  return std::ranges::any_of(targets, [](const SignalTarget& each) {
    return each.is_worth_awaiting &&
           !(each.is_opening_pipe && process::is_opening_named_pipe(each.pid));
  });
}

void SignalSender::note_exit(int pid, const Exit& exit) {
  const bool is_own_choice = exit.signal == 0 ? exit.code != 0 : is_crash_signal(exit.signal);
  if (!known_.contains(pid) || !is_own_choice || is_end_by_signal(exit)) return;
  // A worker's status is its guardian's business.
  const auto is_it = [&](const SignalTarget& each) {
    return each.pid == pid && each.guardian == 0 && !each.is_helper;
  };
  for (auto& [id, ending] : endings_) {
    if (!ending.program_exit && std::ranges::any_of(ending.targets, is_it))
      ending.program_exit = exit;
  }
}

std::optional<Exit> SignalSender::program_exit(ProcessId id) const {
  return endings_.contains(id) ? endings_.at(id).program_exit : std::nullopt;
}

}  // namespace upmi::supervisor
