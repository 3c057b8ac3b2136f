// This process's children, including those that it has inherited as a subreaper.
#pragma once

#include <functional>
#include <vector>

#include "server/job/verdict.hpp"

namespace upmi::process {

// Collects every child that has exited. Returns whether any child is left. `on_stop` hears of a
// thread that one of ours traces.
bool reap_children(const std::function<void(int pid, const Exit&)>& on_exit,
                   const std::function<void(int tid)>& on_stop = {});

// Reaps until no child is left, or `limit` has passed. Blocks.
void await_children(Duration limit);

std::vector<int> list_children();
// Without /proc, only the children.
std::vector<int> list_descendants();

// Kills and reaps all descendants, but for spared children and theirs. Returns the pids of any that
// would not die. Blocks, so the supervisor has its own way: see supervisor/stray_sweep.hpp.
std::vector<int> kill_descendants(const std::function<bool(int pid)>& is_spared = [](int) {
  return false;
});

}  // namespace upmi::process
