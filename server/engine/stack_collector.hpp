// One host's part in a stack query: has its own ranks sampled, and merges its children's reports.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "server/engine/gather.hpp"
#include "server/engine/roster.hpp"
#include "server/engine/tree_shape.hpp"

namespace upmi::engine {

// Owned by the Engine. A query goes on without a host that misses its deadline, and the report
// names that host as silent. The deadlines are in real time, since the user may ask about a job
// that is suspended.
class StackCollector {
 public:
  StackCollector(const TreeShape& tree, const Roster& roster, Outbox& outbox)
      : tree_(tree), roster_(roster), outbox_(outbox) {}

  // --- For the supervisor: these answer SampleStacks and FindLines.
  void sampled(StackReport report) { hear(roster_.host, std::move(report)); }
  void lines_found(std::uint32_t serial, Whereabouts where);

  // --- For the Engine
  void begin(const StackQuery& query);
  void hear(int child, const QueryReceived& receipt);
  void hear(int host, StackReport report);
  void lose(int child);
  // Sends up what is known so far, for all queries that are under way.
  void hurry() { send_complete_reports(never); }
  void advance(Time real_now);
  Time deadline() const;

  // These two are about the query for a time limit's verdict.
  bool verdict_needs_ranks() const;
  bool owes_verdict_a_report() const;

 private:
  struct OpenQuery {
    Time began{};
    bool for_verdict = false;
    Gather<StackReport> reports;
    std::optional<Time> lines_due;  // Set once all reports are in, and FindLines has gone out.
  };

  // Returns what to sample. Ranks that need no sample go straight into `report`.
  SampleStacks choose_subjects(const StackQuery& query, StackReport& report) const;
  Duration time_for(int child) const;
  // Treats what is due by `now` as late, and sends up the reports that are complete.
  void send_complete_reports(Time now);
  bool is_complete(OpenQuery& query, Time now);

  TreeShape tree_;
  const Roster& roster_;
  Outbox& outbox_;
  Time now_{};
  std::map<std::uint32_t, OpenQuery> open_;  // By serial.
  std::set<int> lost_;
};

}  // namespace upmi::engine
