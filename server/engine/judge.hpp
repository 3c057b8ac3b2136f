// The one part of a job that opens barriers, keeps its deadlines and gives the verdict.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "server/engine/actions.hpp"
#include "server/engine/names.hpp"

namespace upmi::engine {

// It sits above the root's relay, so it hears the whole job as one voice.
class Judge {
 public:
  Judge(const Rules& rules, Outbox& outbox) : rules_(rules), outbox_(outbox) {}

  void hear(Up message);

  // Acts on whatever is due at `outbox.now`.
  void advance();
  Time deadline() const;

 private:
  enum class Phase : std::uint8_t {
    running,
    winding_down,  // The cause is settled, and the ranks have some time to exit by themselves.
    freezing,
    ending,
  };

  struct OpenBarrier {
    Time since{};
    std::optional<Duration> next_notice;
    std::uint32_t roll_call = 0;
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
  void on(const AllExited& idle);
  void on(const Frozen& frozen);
  void on(Summary& summary);

  bool is_new_signal(const Signalled& signalled, bool terminates);
  void set_suspended(bool suspended);
  void wind_down(Cause trigger, Duration patience);
  void freeze(Cause trigger);
  void end(bool kill);
  Cause blame(const Summary& summary) const;

  Rules rules_;
  Outbox& outbox_;
  Phase phase_ = Phase::running;
  Time phase_deadline_{};
  std::map<BarrierId, OpenBarrier> open_;
  std::uint32_t roll_calls_ = 0;
  Names names_;
  std::map<int, SignalCount> signals_;
  bool suspended_ = false;

  Cause trigger_;                       // Why the job was ended.
  std::optional<Cause> first_failure_;  // One that did not end it.
  std::optional<Cause> own_verdict_;
  std::optional<Cause> mishap_;  // A host or the output was lost while it was ending.
  bool all_frozen_ = false;
  bool mishap_came_first_ = false;
};

}  // namespace upmi::engine
