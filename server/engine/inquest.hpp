// Finds out which of a host's ranks had failed before the kill, and which merely died of it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

// Owned by HostEnding, which calls the methods in the order in which they stand here.
class Inquest {
 public:
  // `with_records`: the summary tells the fate of every rank.
  Inquest(Roster& roster, bool with_records) : roster_(roster), with_records_(with_records) {}

  // Before the namespace is forgotten.
  void keep_records(const Namespace& finished);

  // Says why the job is being ended. A job that ends without an order to freeze has no trigger.
  void open(Cause trigger) { trigger_ = std::move(trigger); }

  // Before freeze(): this process is exiting, so its status will be its own.
  void note_dying(ProcessId id, std::optional<int> core_signal, bool is_held);
  void note_exception(ProcessId id, const RecordedException& exception);

  // What happens after this may be our own doing, and is nobody's fault.
  void freeze(Time now);

  // A rank that has just left PMI is spared for a moment, since its own status is the better cause.
  void begin_sparing(Time now);
  std::vector<ProcessId> spared() const;
  Time spares_until() const { return spares_until_; }
  void stop_sparing() { spares_until_ = never; }

  // Returns the ranks that had not been struck before. `gently` means that their grace begins.
  Terminate note_killed(const std::vector<ProcessId>& spared, bool gently);
  void note_grace_over();
  void note_accused(const RankId& rank) { accused_ = rank; }  // As in Order.

  // Once all have exited: the few ranks of this host that may yet get the blame.
  std::vector<RankId> suspects() const;
  void note_tail(const RankId& rank, std::vector<std::string> lines) {
    tails_[rank] = std::move(lines);
  }
  // Lines for the verdict, about what the ranks left behind.
  void note_remarks(std::vector<std::string> remarks) { remarks_ = std::move(remarks); }

  Summary summarize() const;

 private:
  using Finding = rules::Finding;

  Summary find_suspects() const;
  void add_record(std::vector<RankRecord>& records, const Process& process, bool killed) const;

  Roster& roster_;
  bool with_records_;
  std::vector<RankRecord> past_records_;
  Cause trigger_;
  // By process. A spawn that was on its way adds processes after the freeze, which never start.
  std::vector<Finding> findings_;
  Members absent_;
  Time spares_until_ = never;
  std::vector<std::string> remarks_;
  std::optional<RankId> accused_;
  std::map<RankId, std::vector<std::string>> tails_;
};

}  // namespace upmi::engine
