// The one part of a job that opens barriers, keeps its deadlines and gives the verdict.
#pragma once

#include <cstdint>
#include <optional>

#include "server/engine/actions.hpp"
#include "server/engine/ending.hpp"
#include "server/engine/open_barriers.hpp"
#include "server/engine/open_requests.hpp"
#include "server/engine/signal_counter.hpp"
#include "server/engine/spawns.hpp"
#include "server/engine/standstill.hpp"
#include "server/engine/survivors.hpp"
#include "server/engine/tree_shape.hpp"
#include "server/engine/verdict_rules.hpp"
#include "server/engine/watch.hpp"

namespace upmi::engine {

// It sits above the root's reducer, so each message that it gets is about the whole job.
class Judge {
 public:
  Judge(const Job& job, const TreeShape& tree, const Roster& roster, Outbox& outbox, bool can_look)
      : rules_(job.spec.rules),
        tree_(tree),
        outbox_(outbox),
        looks_(job, roster, outbox, can_look),
        requests_(rules_, roster, looks_, outbox),
        spawns_(job, roster, outbox),
        watch_(job, looks_, outbox, [this](Cause cause) { end_for(std::move(cause)); }) {}

  void hear(Up message);
  std::optional<std::uint32_t> ask_where(View view);

  // Acts on whatever is due at `outbox.now`.
  void advance();
  Time deadline() const;

 private:
  void on(const Waiting& waiting);
  void on(Arrived& arrived);
  void on(const Departure& departure);
  void on(const Fault& fault);
  void on(const SpareLost& lost);
  void on(const Signalled& signalled);
  void on(Request& request);
  void on(Answer& answer) { requests_.hear(std::move(answer)); }
  void on(const Absent& absent);
  void on(Headcount& count);
  void on(const Launched& launched) { spawns_.hear(launched); }
  void on(const AllExited& all_exited);
  void on(const Idle& idle);
  void on(const Frozen& frozen);
  void on(Summary& summary);
  void on(Remark& remark) { outbox_.actions.emplace_back(Notice{std::move(remark.text)}); }
  void on(const Looking& /*looking*/) {}
  void on(Sighting& sighting) { looks_.hear(std::move(sighting)); }

  void look_before_kill();
  void conclude();
  void note_answer_to_signal(const Cause& answer);
  void limit_winding_down();
  void explain_wait();
  void look_for_finalizers();
  void advance_while_running();
  bool was_terminated() const;
  std::optional<Duration> time_to_exit() const;
  std::optional<Duration> time_to_wind_down() const;
  void end_for(std::optional<Cause> cause);
  void set_suspended(bool suspended);
  void move_on(JudgeEvent event, Cause cause = {});
  bool ranks_may_go_on() const { return phase_ <= JudgePhase::winding_down; }
  // Under --grace the survivors go on, and MPI_Finalize needs a barrier.
  bool serves_barriers() const { return ranks_may_go_on() || rules_.grace > Duration{}; }

  Rules rules_;
  TreeShape tree_;
  Outbox& outbox_;
  JudgePhase phase_ = JudgePhase::running;
  Time phase_deadline_ = never;
  Looks looks_;
  OpenBarriers barriers_{rules_, looks_, outbox_};
  OpenRequests requests_;
  Spawns spawns_;
  Standstill standstill_{outbox_};
  Survivors survivors_{rules_, outbox_};
  Watch watch_;
  SignalCounter signals_;
  std::optional<Time> first_ctrl_c_at_;
  std::optional<Time> warned_at_;  // When a warning signal was last passed on.
  Time explain_wait_at_ = never;
  Time look_for_finalizers_at_ = never;
  bool suspended_ = false;

  rules::Evidence evidence_;
  bool all_frozen_ = false;
  bool launcher_failed_ = false;
  // The verdict needs both. There are places only after a time limit.
  std::optional<Summary> summary_;
  std::optional<Whereabouts> where_ = Whereabouts{};
};

}  // namespace upmi::engine
