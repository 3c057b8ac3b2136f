// Finds the core file of a rank that has crashed, and the place of the crash.
#pragma once

#include <ctime>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/engine/engine.hpp"
#include "server/io/worker.hpp"
#include "server/look/crash_reader.hpp"
#include "server/supervisor/traced_crashes.hpp"

namespace upmi::supervisor {

// Owned by Ranks, and used on the loop's thread. A worker searches for core files and reads them,
// since they may lie on a file system that hangs.
class Postmortem {
 public:
  // `on_found` is called when a search has ended.
  Postmortem(io::Loop& loop, engine::Engine& engine, bool traces_crashes,
             std::function<void()> on_found);

  // Call for each rank that exits. Gives the engine what is known at once. A search may add a core
  // file to that, and the place of the crash.
  void examine(engine::ProcessId id, const Exit& exit);
  // These two leave out the searches that have run out of time.
  bool is_searching_for(int pid) const;
  bool is_searching() const;

  // As in TracedCrashes.
  std::optional<process::CoreDump> held_in(int rank_pid) const {
    return traced_ ? traced_->held_in(rank_pid) : std::nullopt;
  }

  int unwinder_pid() const { return reader_->unwinder_pid(); }

 private:
  struct Crash;

  void search(const Crash& crash);
  void read_core(const Crash& crash, const std::vector<std::string>& candidates);
  template <class Task, class OnDone>
  void delegate(const Crash& crash, look::Instant deadline, Task task, OnDone on_done);
  void tell(const Crash& crash);

  engine::Engine& engine_;
  std::function<void()> on_found_;
  std::time_t began_;
  std::map<int, look::Instant> searches_;  // The deadline of each, by the pid of the rank.
  io::Worker worker_;
  std::shared_ptr<look::CrashReader> reader_ = std::make_shared<look::CrashReader>();
  std::optional<TracedCrashes> traced_;
};

}  // namespace upmi::supervisor
