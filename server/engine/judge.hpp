// The one part of a job that sees all of it.
#pragma once

#include <cstdint>
#include <optional>

#include "server/engine/hang_watch.hpp"
#include "server/engine/job_ending.hpp"
#include "server/engine/open_barriers.hpp"
#include "server/engine/open_requests.hpp"
#include "server/engine/silence_watch.hpp"
#include "server/engine/spawns.hpp"
#include "server/engine/standstill.hpp"
#include "server/engine/tree_shape.hpp"

namespace upmi::engine {

// Owned by the root's Engine. It sits above the root's reducer, so each message that it hears is
// about the whole job. It hands each to one of its parts: barriers, requests, spawns or the ending.
// A fault that those parts find goes to the ending, like one that a host reports.
class Judge {
 public:
  Judge(const Job& job, const TreeShape& tree, const Roster& roster, Outbox& outbox,
        bool can_sample_stacks)
      : rules_(job.spec.rules),
        tree_(tree),
        outbox_(outbox),
        queries_(job, roster, outbox, can_sample_stacks),
        requests_(rules_, roster, queries_, outbox),
        spawns_(job, roster, outbox),
        watch_(job, queries_, outbox,
               [this](Cause cause) { report(Fact::time_limit_reached, std::move(cause)); }),
        silence_(job, outbox) {}

  void hear(Up message);
  std::optional<std::uint32_t> ask_where(View view);

  // Acts on whatever is due at `outbox.now`.
  void advance();
  Time deadline() const;

 private:
  void hear_waiting(const Waiting& waiting);
  void hear_casualty(const Casualty& casualty);
  void settle_barriers();
  void hear_fault(Fault fault);
  void hear_request(Request& request);
  void hear_all_exited(const AllExited& all_exited);
  // For a fault that is found here. Does nothing without a cause, or if the job is ending already.
  void report(Fact fact, std::optional<Cause> cause);
  bool is_running() const { return ending_.phase() == JobPhase::running; }
  Time timeout() const;

  Rules rules_;
  TreeShape tree_;
  Outbox& outbox_;
  Members casualties_;
  StackQueries queries_;
  OpenBarriers barriers_{rules_, queries_, outbox_};
  OpenRequests requests_;
  Spawns spawns_;
  Standstill standstill_{outbox_};
  HangWatch watch_;
  SilenceWatch silence_;
  JobEnding ending_{rules_, queries_, outbox_};
};

}  // namespace upmi::engine
