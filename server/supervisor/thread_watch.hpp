// Notices when the threads of this host's unbound ranks queue for its CPUs.
//
// The kernel records how long each thread has run, and how long it has waited for a CPU. Reading
// those times does not disturb the ranks, and a thread that sleeps adds to neither.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "server/engine/roster.hpp"
#include "server/io/worker.hpp"
#include "server/job/remark.hpp"
#include "server/process/threads.hpp"

namespace upmi::supervisor {

// Used on the loop's thread. A worker reads the times, since a host may have very many threads.
class ThreadWatch {
 public:
  // Calls `on_crowding` at most once. `job` and `roster` must outlive the watch.
  ThreadWatch(io::Loop& loop, const Job& job, const engine::Roster& roster,
              std::function<void(Remark)> on_crowding);

 private:
  // Averages over a measurement, of the threads that have work to do.
  struct Usage {
    int allowed_cpus = 0;  // Those on which any of these threads may run.
    int processes = 0;
    int threads = 0;
    double running = 0;
    double running_or_waiting = 0;
  };

  struct ThreadClock {
    int pid = 0;
    Duration read_at{};
    process::ThreadTimes times;
    std::uint64_t sleeps = 0;
  };
  using Clocks = std::map<int, ThreadClock>;  // By thread id, for the ranks and their descendants.

  static Clocks read_clocks(const std::vector<int>& ranks);
  static Usage measure(const Clocks& before, const std::vector<int>& ranks);

  void check_later();
  void check();
  void finish_measuring();
  void judge(const Usage& usage);
  std::string cure(int busy_processes) const;

  const Job& job_;
  const engine::Roster& roster_;
  std::function<void(Remark)> on_crowding_;
  io::Timer timer_;
  Duration pause_ = std::chrono::seconds{1};
  // A measurement compares two readings, which `measuring_` keeps apart.
  std::vector<int> measured_ranks_;
  Clocks first_reading_;
  io::Timer measuring_;
  io::Worker worker_;
};

}  // namespace upmi::supervisor
