// What can be found out about a rank that has died of a signal: whether the kernel killed it for
// memory, and where its core file is.
#pragma once

#include <array>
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
  // The kernel tells nobody whom it kills for memory. It only counts.
  struct Kills {
    std::optional<std::uint64_t> in_cgroup;
    std::uint64_t on_host = 0;

    static Kills count();
  };

  void recount();
  std::optional<Death> examine_kill(int pid) const;

  engine::Engine& engine_;
  std::function<void()> on_found_;
  std::time_t began_;
  // The older is from before any death that has yet to be reported: a large process dies slowly.
  std::array<std::optional<Kills>, 2> earlier_;
  io::Timer recount_;
  std::set<int> searches_;  // By the pid of the rank.
  io::Worker worker_;
};

}  // namespace upmi::supervisor
