// What trackers and the judge tell each other. Each link keeps them in order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "libupmi/base/overloaded.hpp"
#include "server/job/verdict.hpp"

namespace upmi::engine {

// What ranks bring to a barrier. Joining two is appending each part.
struct Contribution {
  std::string puts;  // Records, as in wire/fast.hpp.
  std::string ring;  // Likewise, but not stored.
  std::string pmix;

  std::size_t size() const { return puts.size() + ring.size() + pmix.size(); }
  auto fields() { return std::tie(puts, ring, pmix); }
};

// A rank will never enter `missed`. Goes up, and then down to every tracker.
struct Departure {
  BarrierId missed;
  int rank = 0;
  bool for_good = false;  // Otherwise it finalized, and may be back for the next generation.

  auto fields() { return std::tie(missed, rank, for_good); }
};

// Up: the first rank has entered.
struct Waiting {
  BarrierId barrier;
  auto fields() { return std::tie(barrier); }
};

// Up: every rank below has entered.
struct Arrived {
  BarrierId barrier;
  Contribution data;
  auto fields() { return std::tie(barrier, data); }
};

struct Fault {
  Cause cause;
  bool ends_job = true;
  auto fields() { return std::tie(cause, ends_job); }
};

// Up: a signal reached the launcher. One signal may arrive from several sources.
struct Signalled {
  int signal = 0;
  int source = 0;
  auto fields() { return std::tie(signal, source); }
};

enum class NameVerb : std::uint8_t { publish, lookup, unpublish, last = unpublish };

struct NameRequest {
  int host = 0;
  std::uint64_t ticket = 0;
  NameVerb verb = NameVerb::lookup;
  std::string service;
  std::string port;
  auto fields() { return std::tie(host, ticket, verb, service, port); }
};

// Up, in answer to RollCall.
struct Absent {
  static constexpr std::size_t max_details = 8;

  std::uint32_t serial = 0;
  RankSet ranks;
  std::vector<std::string> details;
  std::optional<Duration> longest_wait;  // Of the living ranks that are in the barrier, if any are.
  auto fields() { return std::tie(serial, ranks, details, longest_wait); }
};

// Up: every rank below has exited.
struct AllExited {
  auto fields() { return std::tie(); }
};

// Up, in answer to Freeze.
struct Frozen {
  auto fields() { return std::tie(); }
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

  auto fields() { return std::tie(cause, standing, seen_first); }
};

// Up, in answer to End, once nothing is left running.
struct Summary {
  std::optional<Suspect> suspect;
  RankSet absent;
  std::vector<Killed> killed;
  std::vector<std::string> remarks;
  std::vector<RankRecord> ranks;
  auto fields() { return std::tie(suspect, absent, killed, remarks, ranks); }
};

using Up = std::variant<Waiting, Arrived, Departure, Fault, Signalled, NameRequest, Absent,
                        AllExited, Frozen, Summary, Remark>;

struct Release {
  BarrierId barrier;
  Contribution data;
  auto fields() { return std::tie(barrier, data); }
};

// Down, to one host.
struct NameReply {
  int host = 0;
  std::uint64_t ticket = 0;
  std::string port;
  std::string error;
  auto fields() { return std::tie(host, ticket, port, error); }
};

struct RollCall {
  std::uint32_t serial = 0;
  BarrierId barrier;
  auto fields() { return std::tie(serial, barrier); }
};

// Down: pass this signal to the ranks.
struct Forward {
  int signal = 0;
  auto fields() { return std::tie(signal); }
};

// Down: note who has failed so far. Nobody kills until all hosts have, or a rank that fails on
// losing a killed peer could take the blame.
struct Freeze {
  Cause trigger;
  auto fields() { return std::tie(trigger); }
};

struct End {
  bool kill = false;
  bool with_grace = false;  // If --grace asks for any.
  auto fields() { return std::tie(kill, with_grace); }
};

// Down, after End: wait no longer for --grace, core files or output. Also an action.
struct Hurry {
  auto fields() { return std::tie(); }
};

using Down = std::variant<Release, Departure, NameReply, RollCall, Forward, Freeze, End, Hurry>;

}  // namespace upmi::engine
