// The one part of a job that opens barriers, keeps its deadlines and gives the verdict.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "server/engine/actions.hpp"
#include "server/engine/ending.hpp"
#include "server/engine/names.hpp"
#include "server/engine/verdict_rules.hpp"

namespace upmi::engine {

// It sits above the root's reducer, so each message that it gets is about the whole job.
class Judge {
 public:
  Judge(const Rules& rules, Outbox& outbox) : rules_(rules), outbox_(outbox) {}

  void hear(Up message);

  // Acts on whatever is due at `outbox.now`.
  void advance();
  Time deadline() const;

 private:
  struct OpenBarrier {
    Time since{};
    std::optional<Duration> next_notice;
    std::uint32_t roll_call = 0;
    bool overdue = false;  // The roll call is to tell whether it has timed out.
  };

  // Copies of one signal, by source. The most that any source has seen is how many were sent.
  struct SignalCount {
    std::map<int, int> by_source;
    int sent = 0;
    Time last{};
  };

  void on(const Waiting& waiting);
  void on(Arrived& arrived);
  void on(const Departure& departure);
  void on(const Fault& fault);
  void on(const Signalled& signalled);
  void on(const NameRequest& request);
  void on(const Absent& absent);
  void on(const AllExited& all_exited);
  void on(const Frozen& frozen);
  void on(Summary& summary);
  void on(Remark& remark) { outbox_.actions.emplace_back(Notice{std::move(remark.text)}); }

  bool is_new_signal(const Signalled& signalled, bool terminates);
  bool was_terminated() const;
  Duration time_to_exit() const;
  void call_roll(const BarrierId& barrier, OpenBarrier& open);
  void time_out(std::string_view option, Duration limit, std::optional<BarrierId> barrier);
  void set_suspended(bool suspended);
  void move_on(JudgeEvent event, Cause cause = {});
  bool ranks_may_go_on() const { return phase_ <= JudgePhase::winding_down; }

  Rules rules_;
  Outbox& outbox_;
  JudgePhase phase_ = JudgePhase::running;
  Time phase_deadline_{};
  std::map<BarrierId, OpenBarrier> open_;
  std::uint32_t roll_calls_ = 0;
  Names names_;
  std::map<int, SignalCount> signals_;
  bool suspended_ = false;

  rules::Evidence evidence_;
  bool all_frozen_ = false;
  bool launcher_failed_ = false;
};

}  // namespace upmi::engine
