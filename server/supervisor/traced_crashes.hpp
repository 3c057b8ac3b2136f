// The crashes that --trace-crashes has seen, from the fault until the exit of their rank.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "server/engine/engine.hpp"
#include "server/io/worker.hpp"
#include "server/look/crash_reader.hpp"
#include "server/look/crash_tracer.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {

// Owns the CrashTracer. Postmortem calls it, on the loop's thread, and lends it the worker on which
// `reader` runs.
//
// A crash is read before its process dies. Whether it is the rank's failure shows only later: a
// rank may well outlive a child that crashes.
class TracedCrashes {
 public:
  struct Crash {
    int pid = 0;
    int signal = 0;
    look::CrashReading reading;
    bool explains_exit = false;  // Otherwise a helper of the rank has crashed.
  };

  // `on_remark` should have the engine's actions carried out.
  // Throws std::runtime_error if there is no thread or descriptor to be had.
  TracedCrashes(io::Loop& loop, engine::Engine& engine, io::Worker& worker,
                std::shared_ptr<look::CrashReader> reader, std::function<void()> on_remark);

  // That rank's own program, if it has crashed and has yet to die. A helper does not count.
  std::optional<process::CoreDump> held_in(int rank_pid) const;
  // Call for each rank that exits. Returns the crash among its processes, if there was one.
  std::optional<Crash> take(const engine::Process& rank, const Exit& exit);

 private:
  const engine::Process* running_rank(int pid) const;
  void read(const look::TracedCrash& crash);
  void keep(int rank_pid, Crash crash);
  void remark(Remark remark);

  engine::Engine& engine_;
  io::Worker& worker_;
  std::shared_ptr<look::CrashReader> reader_;
  std::function<void()> on_remark_;
  std::map<int, Crash> crashes_;  // By the pid of the rank, like the next.
  std::map<int, process::CoreDump> last_held_;
  look::CrashTracer tracer_;
};

}  // namespace upmi::supervisor
