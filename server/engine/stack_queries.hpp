// The root's part in stack queries: sends each one down, and hands the report to whoever asked.
#pragma once

#include <functional>
#include <map>

#include "server/engine/roster.hpp"

namespace upmi::engine {

// Owned by the Judge, and shared by its parts.
class StackQueries {
 public:
  using Then = std::function<void(StackReport)>;

  StackQueries(const Job& job, const Roster& roster, Outbox& outbox, bool possible)
      : host_names_(job.host_labels),
        roster_(roster),
        outbox_(outbox),
        possible_(possible),
        passive_(!job.spec.rules.deadlock_timeout && !job.spec.rules.wait_timeout) {}

  bool possible() const { return possible_; }
  // Whether the judge's own queries must not stop threads. A limit on MPI calls allows that.
  bool passive() const { return passive_; }

  // Returns the query's serial. `then` gets the settled places of the whole job.
  std::uint32_t begin(StackQuery query, Then then);
  void hear(StackReport report);

  struct News {
    std::string headline;
    std::vector<std::string> details;  // Each about one rank, as in Absent.
    Members awaited;
    std::function<bool()> still_holds = [] { return true; };
  };
  // Prints the news with the ranks' places, once they are known.
  void announce(News news);
  // The job is ending, and its verdict will say what there is to say.
  void stop_announcing() { announcing_ = false; }

 private:
  void print(News news, Whereabouts where);
  void add_silent_ranks(StackReport& report, const View& view) const;

  std::vector<std::string> host_names_;
  const Roster& roster_;
  Outbox& outbox_;
  bool possible_;
  bool passive_;
  bool announcing_ = true;
  std::uint32_t serial_ = 0;
  std::map<std::uint32_t, std::pair<View, Then>> under_way_;
};

}  // namespace upmi::engine
