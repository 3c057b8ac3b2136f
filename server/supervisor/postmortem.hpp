// Finds the core file of a rank that has crashed.
#pragma once

#include <ctime>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "server/engine/engine.hpp"
#include "server/io/worker.hpp"

namespace upmi::supervisor {

// Owned by Ranks, and used on the loop's thread. A worker searches for core files, since they may
// lie on a file system that hangs.
class Postmortem {
 public:
  // `on_found` is called when a search has ended.
  Postmortem(io::Loop& loop, engine::Engine& engine, std::function<void()> on_found);

  // Gives the engine what is known at once. A search may add a core file to that.
  void examine(engine::ProcessId id, const Exit& exit);
  bool is_searching_for(int pid) const { return searches_.contains(pid); }

 private:
  engine::Engine& engine_;
  std::function<void()> on_found_;
  std::time_t began_;
  std::set<int> searches_;  // By the pid of the rank.
  io::Worker worker_;
};

}  // namespace upmi::supervisor
