// What the hosts of a job tell each other. Up is towards the root. Each link keeps its messages in
// order. An answer that has an add() is merged with the others on its way up: see gather.hpp.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "libupmi/base/overloaded.hpp"
#include "server/engine/ending.hpp"
#include "server/engine/questions.hpp"
#include "server/job/namespace_plan.hpp"
#include "server/job/verdict.hpp"

namespace upmi::engine {

// What ranks bring to a barrier. Joining two is appending each part.
struct Contribution {
  std::string puts;  // Records, as in wire/fast.hpp.
  std::string ring;  // Likewise, but not stored.
  std::string pmix;

  std::size_t size() const { return puts.size() + ring.size() + pmix.size(); }
};

// Up: the first rank has entered, or the first that brings a timeout.
struct Waiting {
  BarrierId barrier;
  std::optional<Duration> timeout;
  bool collects = false;  // It is a PMIx fence that gives each member the data of all others.
};

// Down: somebody waits in this barrier, so say if one of its members leaves.
struct Opened {
  BarrierId barrier;
};

// A member of an open barrier will never enter it. Goes up, and then down to those who wait.
struct Departure {
  BarrierId missed;
  RankId rank;
};

// Under ULFM: this rank's MPI program has died, and its peers can go on without it. Goes up, and
// then down to all hosts. Also an action: tell the ranks. See casualties.hpp.
struct Casualty {
  RankId rank;
};

// Up: every member below has entered.
struct Arrived {
  BarrierId barrier;
  Contribution data;

  void add(Arrived other);
};

// Up: something has gone wrong. The root decides what follows.
struct Fault {
  Fact fact = Fact::launcher_failed;
  Cause cause;
  int host = 0;  // The lost host, for Fact::spare_host_lost.
};

// Up: a signal reached the launcher. One signal may arrive from several sources.
struct Signalled {
  int signal = 0;
  int source = 0;
};

// Up, in answer to RollCall.
struct Absent {
  static constexpr std::size_t max_details = 8;

  std::uint32_t serial = 0;
  Members ranks;
  std::vector<std::string> details;
  std::optional<Duration> longest_wait;  // Of the living ranks that are in the barrier, if any are.

  void add(Absent other);
};

// Up, in answer to Census.
struct Headcount {
  std::uint32_t serial = 0;
  bool anyone_at_work = false;
  std::uint64_t steps = 0;     // Grows whenever a rank begins or ends a wait.
  std::optional<Cause> stuck;  // What to say if nobody is at work.

  void add(Headcount other);
};

// Up, in answer to Launch.
struct Launched {
  int nspace = 0;
  std::string error;

  void add(Launched other);
};

// Up: every rank of the namespace below has exited.
struct AllExited {
  int nspace = 0;
  bool any_survived = false;  // See rules::has_survived().

  void add(AllExited other) { any_survived |= other.any_survived; }
};

// Up, in answer to CheckOutput.
struct OutputChecked {
  bool any_printed = false;

  void add(OutputChecked other) { any_printed |= other.any_printed; }
};

// The occasions on which the job waits for its processes to end by themselves.
enum class Respite : std::uint8_t { after_success, after_signal, grace, last = grace };

// Up: nothing below can make further use of that respite. Each rank has exited, has aborted, or
// waits in a barrier that cannot complete, and the background jobs that matter have ended.
struct Idle {
  Respite respite = Respite::after_success;

  void add(Idle /*other*/) {}
};

// Up, in answer to the order to freeze: the evidence is fixed.
struct Frozen {
  void add(Frozen /*other*/) {}
};

// What a rank's error file says. Of two exceptions, the lesser is the likelier cause of the other.
struct RecordedException {
  bool tells_of_lost_peer = false;
  Duration raised_at{};  // By the wall clock of the rank's host.

  auto operator<=>(const RecordedException&) const = default;  // NOLINT(modernize-use-nullptr)
};

// A rank that failed before anything was killed. One failure often causes another, so the
// suspects are ranked by how they stood when the job froze: see verdict_rules.hpp.
struct Suspect {
  enum class Standing : std::uint8_t {
    dumping_core,
    crashed,
    dumping_after_abort,
    gone,
    present,
    last = present
  };

  Cause cause;
  Standing standing = Standing::present;
  bool seen_first = false;  // It was for this rank that the judge ended the job.
  std::optional<RecordedException> exception;
};

// The end of the standard error of a rank that may get the blame.
struct RankTail {
  RankId rank;
  std::vector<std::string> lines;
  bool is_accused = false;  // As in Order.
};

// Up, last of all, once nothing is left running.
struct Summary {
  std::optional<Suspect> suspect;
  Members absent;
  std::vector<Killed> killed;
  std::vector<std::string> remarks;
  std::vector<RankRecord> ranks;
  bool any_started = false;
  std::optional<Suspect> first_to_raise;  // It may have been running until upmi killed it.
  std::vector<RankTail> tails;            // Of the two suspects, and of the accused.

  void add(Summary other);
  void note_raiser(std::optional<Suspect> raiser);
  // The ranks of the entry of `killed` that has all else in common with `kind`. Adds the entry if
  // it is missing.
  RankSet& killed_like(const Killed& kind);
};

// What samples have proved about the ranks' calls. A call counts only from a moment
// since which it cannot have returned.
struct CallTimes {
  struct LongCall {
    Duration age{};
    RankId rank;
    std::string host;
    std::string call;
  };
  // What stands in the way of proof, and will go on doing so.
  struct Obstacle {
    std::string text;
    bool is_chosen = false;  // By the user, as a debugger is. It is no news to them.
  };

  // A rank that is outside a call, has returned from a call, or cannot be sampled.
  std::optional<RankId> at_work;
  // The next four are about all other ranks, if there are any.
  std::optional<Duration> still_for;  // The least time for which a rank has done nothing.
  bool any_unconfirmed = false;       // Some rank was not in its call at the sample before.
  bool any_awaits_peer = false;       // Not all are in MPI_Finalize or in PMI.
  bool any_in_torch = false;
  std::optional<LongCall> longest;
  std::optional<Obstacle> obstacle;
  // Why the ranks' waits in torch.distributed can never be proved to be a deadlock. Empty if they
  // can.
  std::string torch_doubt;

  void add(CallTimes other);
};

// Up, at once and for one link only: this host has the query, so its StackReport is worth a wait.
struct QueryReceived {
  std::uint32_t serial = 0;
};

// Up, in answer to StackQuery.
struct StackReport {
  std::uint32_t serial = 0;
  Whereabouts where;
  CallTimes calls;
  RankSet silent_hosts;

  void add(StackReport other);
};

using Up = std::variant<Waiting, Arrived, Departure, Fault, Signalled, Request, Answer, Absent,
                        Headcount, Launched, AllExited, Frozen, Summary, Remark, QueryReceived,
                        StackReport, Idle, Casualty, OutputChecked>;

// Down: every member has entered the barrier. Or the barrier has failed, because its own timeout
// has passed or because a member is a casualty.
struct Release {
  BarrierId barrier;
  Contribution data;
  Outcome outcome = Outcome::done;
  std::uint32_t serial = 0;  // Counts the PMIx groups that the job has constructed.

  bool has_failed() const { return outcome != Outcome::done; }
};

// Down, to the host of the rank whose data is to be read.
struct Fetch {
  int host = 0;
  Request request;
};

// Down: a namespace has been spawned.
struct Launch {
  NamespacePlan plan;
};

// Down: the spawn has failed, or its ranks cannot reach their parents, so kill its ranks. Their
// fate does not count. Also an action.
struct Disown {
  int nspace = 0;
};

// Down: the namespace has finished, and nobody needs it any more. Also an action.
struct Forget {
  int nspace = 0;
};

// Down: is any rank still at work, and not just waiting for others?
struct Census {
  std::uint32_t serial = 0;
  bool crossed = false;  // One namespace has several barriers open that each wait for all of it.
};

// Down: which members have yet to enter this barrier?
struct RollCall {
  std::uint32_t serial = 0;
  BarrierId barrier;
};

// Down: where are the ranks?
struct StackQuery {
  // A query of the HangWatch lists no places. It times the ranks' calls.
  struct Timing {
    Duration pause{};           // The longest between two such queries.
    bool thorough = false;      // Also see whether the ranks move data.
    bool checks_hosts = false;  // Each host tells of any obstacle that holds for all ranks.
    bool samples_torch =
        false;  // Also sample ranks that speak no PMI, if they have loaded PyTorch.
    bool times_torch_calls = false;  // Only --wait-timeout needs that.
    bool is_torch_job = false;       // With --torch, the ranks' peers are the job's other ranks.
  };

  std::uint32_t serial = 0;
  View view;
  std::optional<Timing> timing;
  bool for_verdict = false;  // The job is ending, and no host is frozen until it has sampled.
  // The user did not ask for it. So it stops no thread, which a program or a debugger could notice.
  bool passive = false;
};

// Down: has any rank printed since the last check? Also an action, which
// Engine::output_checked() answers.
struct CheckOutput {};

// Down: pass this signal to the ranks.
struct Forward {
  int signal = 0;
};

// Down: the job has entered a new phase, so each host is to move on too.
struct Order {
  HostEvent event = HostEvent::kill;
  Cause trigger;                  // Why the job is ending. Only for HostEvent::freeze.
  std::optional<RankId> accused;  // Who gets the blame, unless the hosts have a likelier suspect.

  bool allows_grace() const {
    return event == HostEvent::terminate || event == HostEvent::go_alone;
  }
  // Whether a host that is silent or held up is dropped soon after this order.
  bool limits_wait() const {
    return allows_grace() || event == HostEvent::kill || event == HostEvent::abandon ||
           event == HostEvent::leave || event == HostEvent::hurry;
  }
};

using Down = std::variant<Opened, Release, Departure, Answer, Fetch, Launch, Disown, Forget,
                          RollCall, Census, Forward, Order, StackQuery, Casualty, CheckOutput>;

}  // namespace upmi::engine
