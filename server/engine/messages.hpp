// What trackers and the judge tell each other. Each link keeps them in order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "libupmi/base/overloaded.hpp"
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

// Up: every member below has entered.
struct Arrived {
  BarrierId barrier;
  Contribution data;
};

struct Fault {
  Cause cause;
  bool ends_job = true;
  bool is_lost_output = false;  // A failure of the launcher's that still allows --grace.
};

// Up: a host has been lost, and no rank has ever been placed on it or below it.
struct SpareLost {
  int host = 0;
  Cause cause;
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
};

// Up, in answer to Census.
struct Headcount {
  std::uint32_t serial = 0;
  bool anyone_at_work = false;
  std::uint64_t steps = 0;     // Grows whenever a rank begins or ends a wait.
  std::optional<Cause> stuck;  // What to say if nobody is at work.
};

// Up, in answer to Launch.
struct Launched {
  int nspace = 0;
  std::string error;
};

// Up: every rank of the namespace below has exited.
struct AllExited {
  int nspace = 0;
};

// The occasions on which the job waits for its processes to end by themselves.
enum class Respite : std::uint8_t { after_success, after_signal, grace, last = grace };

// Up: nothing below can make further use of that respite. Each rank has exited, has aborted, or
// waits in a barrier that cannot complete, and the background jobs that matter have ended.
struct Idle {
  Respite respite = Respite::after_success;
};

// Up, in answer to Freeze.
struct Frozen {};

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
};

// Up, in answer to End, once nothing is left running.
struct Summary {
  std::optional<Suspect> suspect;
  Members absent;
  std::vector<Killed> killed;
  std::vector<std::string> remarks;
  std::vector<RankRecord> ranks;
  bool any_started = false;
};

// What a look for the watch has proved about the ranks' calls. A call counts only from a moment
// since which it cannot have returned.
struct Findings {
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

  // One that is outside a call, has returned from one, or cannot be seen.
  std::optional<RankId> at_work;
  // These three are about all other ranks, if there are any.
  std::optional<Duration> still_for;  // The least time for which one has done nothing.
  bool any_unconfirmed = false;       // One was not in its call at the look before.
  bool any_awaits_peer = false;       // Not all are in MPI_Finalize or in PMI.
  std::optional<LongCall> longest;
  std::optional<Obstacle> obstacle;

  void add(Findings other);
};

// Up, at once and for one link only: this host has got the Look, so its Sighting is worth a wait.
struct Looking {
  std::uint32_t serial = 0;
};

// Up, in answer to Look.
struct Sighting {
  std::uint32_t serial = 0;
  Whereabouts where;
  Findings findings;
  RankSet silent_hosts;
};

using Up =
    std::variant<Waiting, Arrived, Departure, Fault, Signalled, Request, Answer, Absent, Headcount,
                 Launched, AllExited, Frozen, Summary, Remark, SpareLost, Looking, Sighting, Idle>;

struct Release {
  BarrierId barrier;
  Contribution data;
  bool timed_out = false;
  std::uint32_t serial = 0;  // Counts the PMIx groups that the job has constructed.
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

// Down: the spawn has failed, so kill its ranks. Their fate does not count. Also an action.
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

struct RollCall {
  std::uint32_t serial = 0;
  BarrierId barrier;
};

// Down: where are the ranks?
struct Look {
  // A look for the watch lists no places. It times the ranks' calls.
  struct Timing {
    Duration pause{};       // The longest between two such looks.
    bool thorough = false;  // Also see whether the ranks move data.
  };

  std::uint32_t serial = 0;
  View view;
  std::optional<Timing> timing;
  bool before_kill = false;  // Each host kills only once it has looked.
  // The user did not ask for it. So it stops no thread, which a program or a debugger could notice.
  bool passive = false;
};

// Down: pass this signal to the ranks.
struct Forward {
  int signal = 0;
};

// Down: a respite begins that no signal tells of. Answer with Idle.
struct Drain {
  Respite respite = Respite::after_success;
};

// Down: note who has failed so far. Nobody kills until all hosts have, or a rank that fails on
// losing a killed peer could take the blame.
struct Freeze {
  Cause trigger;
};

struct End {
  bool kill = false;
  bool with_grace = false;  // If --grace asks for any. A second End without it ends the grace.
  bool launcher_lost = false;
};

// Down, after End: wait no longer for --grace, core files or output. Also an action.
struct Hurry {};

using Down = std::variant<Opened, Release, Departure, Answer, Fetch, Launch, Disown, Forget,
                          RollCall, Census, Forward, Freeze, End, Hurry, Look, Drain>;

}  // namespace upmi::engine
