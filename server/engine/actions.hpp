// What the engine asks of whoever drives it.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "server/engine/messages.hpp"

namespace upmi::engine {

// Time since the job started. The engine has no clock of its own.
using Time = Duration;
constexpr Time never = Time::max();

// The smaller of those that are there.
template <class Value>
std::optional<Value> least(const std::optional<Value>& one, const std::optional<Value>& other) {
  return !one || (other && *other < *one) ? other : one;
}

// The processes of one host count from 0: its ranks in order, then those that are spawned. The
// numbers of a namespace that has been forgotten are used again.
using ProcessId = int;

// A process begins with one connection for each protocol, numbered as those are. The PMI
// connections that its clients open through the connector follow.
struct ConnectionId {
  // NOLINTNEXTLINE(google-explicit-constructor): a process by itself stands for its PMI_FD.
  ConnectionId(ProcessId owner = 0, int its_number = 0) : process(owner), number(its_number) {}
  ConnectionId(ProcessId owner, Protocol protocol)
      : process(owner), number(static_cast<int>(protocol)) {}

  ProcessId process;
  int number;
};

// Read-only bytes that can be handed to a rank.
class SharedBytes {
 public:
  virtual ~SharedBytes() = default;
  virtual std::string_view bytes() const = 0;
  virtual int descriptor() const = 0;
};

// The services that cannot wait in a queue. Without them there is no fast path and no shared
// topology, a notice about a slow rank does not give its state, and no rank counts as stuck.
class Platform {
 public:
  virtual ~Platform() = default;
  virtual std::shared_ptr<const SharedBytes> share(std::string_view bytes) = 0;  // May throw.
  virtual std::string process_state(int pid) = 0;
  // Whether a process that waits has nothing else to do meanwhile. It may have other threads, or
  // have made a call that does not block. `crossed` is as in Census. `has_begun_mpi` is false if
  // the process has only the private connections of libupmi.
  virtual bool is_blocked(int pid, const BarrierId& wait, bool crossed, bool has_begun_mpi) = 0;
  // Whether the process `parent` still lives and has started `pid`, perhaps through others. Both
  // speak for the rank whose first process is `rank_pid`.
  virtual bool is_started_by(int pid, int parent, int rank_pid) = 0;
  // The path of hwloc's description of this host.
  virtual std::optional<std::string> topology_file() = 0;
  // Whether SampleStacks and FindLines are obeyed.
  virtual bool can_sample_stacks() const { return false; }
};

struct Reply {
  ProcessId process = 0;
  std::string bytes;
  std::vector<std::shared_ptr<const SharedBytes>> attachments;
  int connection = 0;  // Its number.
};

// This host's members are all in the PMIx barrier. Call pmix().collected() with their data.
struct Collect {
  BarrierId barrier;
};

struct ReleasePmix {
  Release release;
};

// To a question that came through PMIx.
struct AnswerPmix {
  Answer answer;
};

// Get the owner's data from libpmix, and call pmix().fetched().
struct FetchData {
  Request request;
};

// Start this host's share of a spawned namespace, which may be no rank. Then call
// Engine::launched().
struct StartNamespace {
  int nspace = 0;
};

// Under ULFM: a program has initialised. Report Fact::start_failed if its MPI library lacks ULFM.
struct CheckLibrary {
  ProcessId process = 0;
  int speaker = 0;  // As in Session.
};

// After a signal that ends the job, start no more ranks.
struct SignalRanks {
  int signal = 0;
  bool already_sent = false;  // By the scheduler, to every process.
};

// Wait for the processes that ranks have left running, then call ending().idle(). After a
// success, those are the ones that can still write output. Otherwise, the ones that were asked to
// end.
struct AwaitBackground {
  Respite respite = Respite::after_success;
};

// Start no more ranks. Report what they have sent, and who is dying, then call
// ending().inspected().
struct Inspect {};

// Under --grace. A Kill follows when that is over.
struct Terminate {
  std::vector<ProcessId> aborted;  // They only wait for their SIGKILL.
  std::vector<ProcessId> others;   // They get SIGTERM.
};

// SIGKILL every process but these, for which another Kill follows if they do not exit.
struct Kill {
  std::vector<ProcessId> spared;
};

// The user will wait no longer for core files, filters or a reader of the output.
struct Hurry {};

// All ranks have exited. Kill what they left behind if asked to, then call ending().cleaned_up().
struct CleanUp {
  bool kill_strays = false;
  std::vector<RankId>
      suspects;  // For each of these, call ending().found_tail() first, if possible.
};

// Sample these ranks' stacks, then call stacks().sampled(). After a query with `timing`, the calls
// of all other ranks need no longer be timed.
struct SampleStacks {
  struct Subject {
    RankId rank;
    int pid = 0;
    int speaker = 0;         // As in Session.
    std::string wait;        // The barrier or question that holds it, in words. Empty if none does.
    bool speaks_pmi = true;  // It has initialised PMI or PMIx, and has not finalized.
  };

  StackQuery query;
  std::vector<Subject> subjects;

  // The report if none of the subjects could be sampled.
  StackReport unanswered(const std::string& host) const {
    StackReport report{query.serial};
    for (const Subject& each : subjects) {
      report.calls.add({.at_work = each.rank});
      if (query.timing) continue;
      report.where.add({.activity = Activity::silent,
                        .pid = query.view.one_by_one ? each.pid : 0,
                        .host = host,
                        .ranks = Members(each.rank)});
    }
    return report;
  }
};

// Look up the frames' files and lines, then call stacks().lines_found().
struct FindLines {
  std::uint32_t serial = 0;
  Whereabouts where;
};

// On the root: the answer to Engine::ask_where().
struct TellWhere {
  std::uint32_t serial = 0;
  Whereabouts where;
};

// A line for standard error.
struct Notice {
  std::string text;
};

struct ToParent {
  Up message;
};

struct ToChildren {
  Down message;
  std::optional<int> only;  // A host; otherwise all children.
};

// On the root: the job is over.
struct Conclude {
  Verdict verdict;
};

using Action = std::variant<Reply, Collect, ReleasePmix, AnswerPmix, FetchData, StartNamespace,
                            Disown, Forget, SignalRanks, AwaitBackground, Inspect, Terminate, Kill,
                            Hurry, CleanUp, SampleStacks, FindLines, TellWhere, Notice, ToParent,
                            ToChildren, Conclude, Casualty, CheckLibrary, CheckOutput>;

// Where the parts of one engine leave their results.
struct Outbox {
  std::deque<Action> actions;
  std::deque<Up> up;      // From this host's parts, for its reducer.
  std::deque<Down> down;  // From the judge.
  Time now{};             // Without the time that the job spent suspended.

  void report(Fact fact, Cause cause) { up.emplace_back(Fault{fact, std::move(cause)}); }
};

}  // namespace upmi::engine
