// Tells the engine which ranks the kernel has killed for memory.
//
// The kernel tells nobody whom it kills. It only counts, for each cgroup and for the host. So a
// failure is put down to memory if it comes soon after the job's count has risen, or while a
// victim is still dying. A large process may take minutes over that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/engine/engine.hpp"
#include "server/io/loop.hpp"

namespace upmi::supervisor {

// Owned by Ranks, and used on the loop's thread.
class MemoryKills {
 public:
  // Takes the first count, so make it before any rank starts.
  MemoryKills(io::Loop& loop, engine::Engine& engine);

  // For a rank that has died, and not by upmi's doing.
  void examine(engine::ProcessId id, const Exit& exit);
  // For the order Inspect: finds the ranks that are still dying, and those that have lost a worker.
  void inspect();
  // A line for the verdict of a failed job, about kills that no rank's death has explained.
  std::optional<std::string> remark() const;

 private:
  void recount();
  bool is_recent() const { return io::monotonic_now() < recent_until_; }
  void attribute(engine::ProcessId id, int pid);

  engine::Engine& engine_;
  std::string counter_;  // The file that has the job's count.
  std::uint64_t first_count_ = 0;
  std::uint64_t first_count_on_host_ = 0;
  std::uint64_t count_ = 0;
  std::vector<int> dying_;  // The processes that had SIGKILL when the count rose, and are not gone.
  Duration recent_until_{};
  bool has_attributed_any_ = false;
  io::Timer next_count_;
};

}  // namespace upmi::supervisor
