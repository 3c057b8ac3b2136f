// Knows what every rank has really done, and holds the engine to the promise. It shares no logic
// with the engine.
#pragma once

#include <map>

#include "t/sim/dynamic/scenario.hpp"

namespace upmi::sim::dynamic {

class Oracle {
 public:
  Oracle(const Scenario& scenario, const Time& now)
      : scenario_(scenario), now_(now), ranks_(scenario.scripts.size()) {}

  // What happens. A rank is `expected` from its spawn on, and is not any more if that fails.
  void set_expected(Who who, bool expected) { ranks_[who].expected = expected; }
  void started(Who who) { ranks_[who].started = true; }
  void began(Who who, const Step& step);
  void died(Who who, const Exit& exit);

  // What the engine does. These throw a Violation.
  void timed_out(Who who) { ranks_[who].waits_in = nullptr; }
  void wait_ended(Who who);
  void meeting_failed(Who who);
  void announced_to_host(Who who);
  void announced_to_user(Who who) { ++ranks_[who].notices; }
  void killing(Who who);
  void check_progress(Time next);
  void check_verdict(const Verdict& verdict, std::optional<Who> blamed);

  bool has_casualty(const Step& meeting) const;

 private:
  using Meeting = std::pair<WaitKind, std::set<Who>>;

  struct History {
    bool expected = false;
    bool started = false;
    bool in_session = false;
    bool initialised = false;
    bool committed = false;
    bool left = false;
    bool killed = false;
    bool failed = false;
    bool deserted = false;  // Somebody has waited for it after it had left.
    bool casualty = false;  // Under ULFM, the others have to go on without it.
    int hosts_told = 0;
    int notices = 0;
    std::optional<Exit> exit;
    const Step* waits_in = nullptr;
    std::map<Meeting, int> passed;
    std::optional<Time> doomed_at;
  };

  bool has_entered(Who who, const Meeting& meeting, int round);
  void note_end_of_program(History& own) const;
  bool must_fail(const Step& step) const;
  bool note_deserters(Who waiter);
  void look_around();

  const Scenario& scenario_;
  const Time& now_;
  std::vector<History> ranks_;
  std::set<int> published_;
  bool may_end_ = false;
  std::optional<Time> must_end_at_;
  std::optional<Time> still_since_;  // Every rank waits.
  bool was_still_ = false;
};

}  // namespace upmi::sim::dynamic
