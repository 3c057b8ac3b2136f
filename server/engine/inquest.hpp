// One host's part in ending a job: who had failed before the kill, and who merely died of it.
#pragma once

#include <vector>

#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

class Inquest {
 public:
  explicit Inquest(Roster& roster) : roster_(roster) {}

  // Says why the job is being ended. A job that ends without a Freeze has no trigger.
  void open(Cause trigger) { trigger_ = std::move(trigger); }

  // Before freeze(): this process is exiting, so its status will be its own.
  void note_dying(ProcessId id, bool dumping_core);

  // What happens after this may be our own doing, and is nobody's fault.
  void freeze(Time now);

  // Those whose own exit status is worth a short wait.
  std::vector<ProcessId> worth_sparing() const;
  // Returns those that it is news for. `gently`: their grace begins.
  Terminate note_killed(const std::vector<ProcessId>& spared, bool gently);
  void note_grace_over();

  // Once all have exited. `strict`: exiting 0 without finalizing is a failure.
  Summary summarize(bool strict, bool with_records) const;

 private:
  using Finding = rules::Finding;

  std::size_t examined() const;

  Roster& roster_;
  Cause trigger_;
  std::vector<Finding> findings_;
  RankSet absent_;
};

}  // namespace upmi::engine
