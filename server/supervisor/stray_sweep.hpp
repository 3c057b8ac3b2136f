// Kills what the ranks of a failed job have left running, once the ranks themselves are gone.
#pragma once

#include <sys/types.h>

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "server/supervisor/rank_output.hpp"

namespace upmi::supervisor {

// What was done to the ranks that were killed.
struct KillRecord {
  std::set<int> stopped_groups;
  std::set<ino_t> written_pipes;  // Where their output went.
};

// The supervisor is a subreaper, so each stray becomes its child once the stray's parent is dead.
// Filters and core dumps may finish first. Owned by Teardown, and used on the loop's thread.
class StraySweep {
 public:
  struct Setup {
    const std::string& host_name;
    const KillRecord& killed;
    const std::set<ino_t>& job_inputs;  // The pipes that are the ranks' standard input.
    const RankOutput& output;
    std::function<bool(int pid)> is_own_helper;
  };

  explicit StraySweep(Setup setup) : setup_(std::move(setup)) {}

  // Kills the children that are not spared, and never waits. Reap, and call it again, until it
  // returns true.
  bool step(bool is_hurried);
  // A line for a filter that was killed, and for each process that would not die.
  const std::vector<std::string>& remarks() const { return remarks_; }

 private:
  // Returns how long no output has come. Time in which a slow reader holds it back does not count.
  Duration quiet_time();
  bool is_filter(int pid) const;

  Setup setup_;
  Duration began_ = io::monotonic_now();
  Duration last_output_ = began_;
  std::uint64_t bytes_seen_ = 0;
  std::vector<int> doomed_;  // Killed in the last step.
  Duration doomed_since_ = began_;
  std::vector<std::string> remarks_;
};

}  // namespace upmi::supervisor
