// Notices when the threads of this host's unbound ranks queue for its CPUs.
//
// The kernel records how long each thread has run, and how long it has waited for a CPU. Reading
// those times does not disturb the ranks, and a thread that sleeps adds to neither.
#pragma once

#include <functional>
#include <future>
#include <optional>

#include "server/engine/roster.hpp"
#include "server/io/loop.hpp"
#include "server/job/remark.hpp"

namespace upmi::supervisor {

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

  static Usage measure(const std::vector<int>& ranks);

  void check_later();
  void check();
  void judge();
  std::string cure(int busy_processes) const;

  io::Loop& loop_;
  const Job& job_;
  const engine::Roster& roster_;
  std::function<void(Remark)> on_crowding_;
  io::Timer timer_;
  Duration pause_ = std::chrono::seconds{1};
  // A measurement takes seconds, on a thread of its own.
  std::future<Usage> usage_;
  std::optional<io::Doorbell> measured_;
};

}  // namespace upmi::supervisor
