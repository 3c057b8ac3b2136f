// One host's part in ending a job: who had failed before the kill, and who merely died of it.
#pragma once

#include <vector>

#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

class Inquest {
 public:
  // `with_records`: the summary tells the fate of every rank.
  Inquest(Roster& roster, bool with_records) : roster_(roster), with_records_(with_records) {}

  // Before the namespace is forgotten.
  void keep_records(const Namespace& finished);

  // Says why the job is being ended. A job that ends without a Freeze has no trigger.
  void open(Cause trigger) { trigger_ = std::move(trigger); }

  // Before freeze(): this process is exiting, so its status will be its own.
  void note_dying(ProcessId id, std::optional<int> core_signal);

  // What happens after this may be our own doing, and is nobody's fault.
  void freeze(Time now);

  // Those whose own exit status is worth a short wait.
  std::vector<ProcessId> worth_sparing() const;
  // Returns those that it is news for. `gently`: their grace begins.
  Terminate note_killed(const std::vector<ProcessId>& spared, bool gently);
  void note_grace_over();

  // Once all have exited.
  Summary summarize() const;

 private:
  using Finding = rules::Finding;

  std::size_t examined() const;
  void add_record(std::vector<RankRecord>& records, const Process& process, bool killed) const;

  Roster& roster_;
  bool with_records_;
  std::vector<RankRecord> past_records_;
  Cause trigger_;
  std::vector<Finding> findings_;
  Members absent_;
};

}  // namespace upmi::engine
