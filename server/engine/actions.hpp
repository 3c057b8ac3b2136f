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

// The processes of one host count from 0: its ranks in order, then those that are spawned.
using ProcessId = int;

// Read-only bytes that can be handed to a rank.
class SharedBytes {
 public:
  virtual ~SharedBytes() = default;
  virtual std::string_view bytes() const = 0;
  virtual int descriptor() const = 0;
};

// The two services that cannot wait in a queue. Without them there is no fast path, and a notice
// about a slow rank does not give its state.
class Platform {
 public:
  virtual ~Platform() = default;
  virtual std::shared_ptr<const SharedBytes> share(std::string_view bytes) = 0;  // May throw.
  virtual std::string process_state(int pid) = 0;
};

struct Reply {
  ProcessId process = 0;
  std::string bytes;
  std::vector<std::shared_ptr<const SharedBytes>> attachments;
};

struct ReleaseFence {
  std::string data;
};

// To the oldest PMIx request about a name that this process has open.
struct AnswerName {
  ProcessId process = 0;
  bool ok = false;
  std::string port;
};

// Start these as processes `first`, `first + 1`, ..., then call Engine::spawn_done().
struct Spawn {
  int nspace = 0;
  ProcessId parent = 0;
  ProcessId first = 0;
  std::vector<Program> programs;
};

// After a signal that ends the job, start no more ranks.
struct SignalRanks {
  int signal = 0;
};

// Start no more ranks. Report what they have sent, and who is dying, then call inspected().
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

// All ranks have exited. Kill what they left behind if asked to, then call cleaned_up().
struct CleanUp {
  bool kill_strays = false;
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

using Action = std::variant<Reply, ReleaseFence, AnswerName, Spawn, SignalRanks, Inspect, Terminate,
                            Kill, Hurry, CleanUp, Notice, ToParent, ToChildren, Conclude>;

// Where the parts of one engine leave their results.
struct Outbox {
  std::deque<Action> actions;
  std::deque<Up> up;      // From the tracker.
  std::deque<Down> down;  // From the judge.
  Time now{};             // Without the time that the job spent suspended.
};

}  // namespace upmi::engine
