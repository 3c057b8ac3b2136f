// Knows what every rank has really done, and holds the engine to docs/guarantees.md. It shares no
// logic with the engine: it sees the whole job at once, and keeps its whole history.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "libupmi/base/text.hpp"
#include "t/sim/scenario.hpp"

namespace upmi::sim {

class Oracle {
 public:
  Oracle(const Scenario& scenario, const Time& now)
      : scenario_(scenario), now_(now), ranks_(scenario.plans.size()) {}

  // What happens. A request counts once its last byte is written.
  void started(int rank) { ranks_[rank].alive = true; }
  void sent(int rank, const Step& step);
  void closed(int rank);
  void died(int rank, const Exit& exit);
  void provoked(int victim, int peer);
  void inspected(int host);
  void host_lost(Duration time_to_notice, bool had_ranks);
  void interrupted();
  void held_up();
  void timed_out();

  // What the engine does, and what ranks see of it. These throw a Violation.
  void released(int rank);
  void got(int rank, const std::string& key, std::optional<std::string_view> value);
  void got_attribute(int rank);
  void sampled(int rank);
  void terminating(int rank);
  void killing(int rank);
  void check_progress(Time next);  // Before the clock moves on to `next`.
  void check_verdict(const Verdict& verdict) const;

  bool is_in_session(int rank) const { return ranks_[rank].active; }
  bool is_healthy(int rank) const { return ranks_[rank].active && !ranks_[rank].failed_at; }
  bool has_mishaps() const { return scenario_.mishaps > 0; }

 private:
  struct History {
    bool alive = false;
    bool active = false;
    std::vector<int> entered;  // How many barriers, in each generation that it has begun.
    Wire wire = Wire::pmi1;
    bool bootstrapped =
        false;  // It has finalized after a barrier on the fast path, as libupmi does.
    bool in_barrier = false;
    bool awaits_attribute = false;

    std::optional<Time> left_at;  // It first finalized, closed or died.
    std::optional<Time> closed_at;
    std::optional<Time> doomed_at;
    std::optional<Time> failed_at;
    std::optional<Time> killed_at;  // It was first sent SIGTERM or SIGKILL, to end the job.
    bool terminated = false;        // That was the SIGTERM of --grace.
    bool ran_at_time_limit = false;
    bool sampled = false;  // For the verdict.
    std::optional<Exit> exit;
    std::optional<int> abort_code;
    bool babbled = false;
    std::optional<int> lost_peer;  // Whose end it could not survive.
    bool gone_when_inspected = false;

    bool connected() const { return alive && !closed_at; }
    bool closed_by_itself() const {
      return closed_at && *closed_at < killed_at.value_or(engine::never);
    }
    int generation() const { return static_cast<int>(entered.size()) - 1; }
    bool finalized() const { return !active && !entered.empty(); }
    bool has_finalized(int wanted) const { return generation() - (active ? 1 : 0) >= wanted; }
    int entered_in(int wanted) const { return wanted <= generation() ? entered[wanted] : 0; }
  };

  // The puts of one key that one barrier publishes: each rank's last, and the one that won.
  struct Puts {
    std::map<int, std::string> by_rank;
    std::optional<std::string> winner;
  };

  int size() const { return static_cast<int>(ranks_.size()); }
  int host_of(int rank) const { return scenario_.job.placement.host_of(rank); }
  const Rules& rules() const { return scenario_.job.spec.rules; }
  bool is_behind_hold_up(int host) const;
  void must_end(int known_on_host = 0);
  bool is_doomed(int rank) const;
  bool is_starved(int rank) const;
  bool has_deserted(int rank, bool by_finalizing = false) const;
  bool lacks_attribute(int rank) const;
  bool may_end() const;
  void check_status(const Cause& cause) const;
  void check_first_cause(int blamed) const;
  void check_places(const Verdict& verdict) const;
  void check_killed(const Verdict& verdict) const;

  const Scenario& scenario_;
  const Time& now_;
  std::vector<History> ranks_;
  std::map<std::pair<int, std::string>, std::map<int, Puts>> puts_;  // By generation, key, barrier.
  std::set<std::pair<int, int>> attributes_;                         // By generation and host.
  std::optional<Time> fatal_at_;
  // When the root could know that the job must end, without the host that is held up.
  std::optional<Time> plainly_fatal_at_;
  Time held_up_until_{};
  Time last_death_{};
  Time excused_until_{};
  bool host_lost_ = false;
  bool spare_lost_ = false;  // It ends nothing, but its silence holds up the end.
  bool interrupted_ = false;
  bool timed_out_ = false;
};

}  // namespace upmi::sim
