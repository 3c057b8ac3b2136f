// One host's part in ending a job: who had failed before the kill, and who merely died of it.
#pragma once

#include <optional>
#include <vector>

#include "server/engine/roster.hpp"

namespace upmi::engine {

class Inquest {
 public:
  Inquest(Roster& roster, Cause trigger) : roster_(roster), trigger_(std::move(trigger)) {}

  // Before freeze(): this process is exiting, so its status will be its own.
  void note_dying(ProcessId id);

  // What happens after this may be our own doing, and is nobody's fault.
  void freeze(Time now);
  bool frozen() const { return frozen_; }

  // Those whose own exit status is worth a short wait.
  std::vector<ProcessId> worth_sparing() const;
  void note_killed(const std::vector<ProcessId>& spared);

  // Once all have exited. `strict`: exiting 0 without finalizing is a failure.
  Summary summarize(bool strict, bool with_records) const;

 private:
  struct Finding {
    bool gone = false;        // Exited or exiting.
    bool left = false;        // Has just dropped out of PMI, or is the deserter.
    bool complained = false;  // Aborted or broke the protocol.
    bool killed = false;
    std::optional<BarrierId> waiting_in;
  };

  std::size_t examined() const;
  bool is_deserter(const Process& process) const;
  std::optional<Suspect> suspect(const Process& process, const Finding& finding, bool strict) const;
  Cause desertion(const Process& process, const Finding& finding) const;

  Roster& roster_;
  Cause trigger_;
  std::vector<Finding> findings_;
  RankSet absent_;
  bool frozen_ = false;
};

}  // namespace upmi::engine
