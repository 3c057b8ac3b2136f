// What one host knows about the job's namespaces, and about its own processes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/engine/namespace.hpp"

namespace upmi::engine {

// One process's standing on one of its connections.
struct Session {
  enum class State : std::uint8_t { fresh, active, finalized };

  Protocol protocol = Protocol::pmi;
  State state = State::fresh;
  bool waiting = false;  // In a barrier of its whole namespace.
  bool closed = false;
  bool of_broker = false;
  std::uint32_t commits = 0;
  std::uint32_t generation = 0;
  std::uint32_t barrier = 0;  // The one that it waits in, or would enter next.
  int speaker = 0;            // The pid of the program that initialised, if it is known.

  bool active() const { return state == State::active; }
  bool open() const { return active() && !closed; }
};

struct Wait {
  BarrierId in;
  Time since{};
  std::uint64_t ticket = 0;  // Of a lookup or a read.
  bool collects = false;     // As in Waiting.
};

struct Process {
  ProcessId index = 0;
  RankId id;
  int appnum = 0;
  int pid = 0;
  // By the number of their connections. Several PMI sessions may be active, each in a generation
  // of its own.
  std::vector<Session> sessions{{Protocol::pmi}, {Protocol::pmix}};
  std::uint32_t pmi_generations = 0;  // That it has joined.
  int speaker = 0;                    // Of its latest session.
  // PMIx has calls that do not block, so there may be several. A barrier stays here until it is
  // released, even if the process has left meanwhile.
  std::vector<Wait> waits;
  std::optional<Exit> exit;
  std::unique_ptr<Cause> complaint;  // It aborted or broke the protocol, and is heard no more.
  std::unique_ptr<Binding> binding;
  std::unique_ptr<Death> death;
  std::shared_ptr<const Members> last_connect;  // Those of the last PMIx connect that it passed.

  bool started = false;
  bool disowned = false;  // Its fate does not count: its spawn failed, or its number is unused.
  bool awaited = false;   // Its parent waits for it outside PMI, so it has to initialise.
  bool wrapped = false;   // The program that initialised is not the process that was started.
  bool gives_own_verdict = false;
  bool cut_off = false;      // It can begin no further PMI session.
  bool in_runtime = false;   // Its finalize ended only a bootstrap, and its peers still rely on it.
  bool is_casualty = false;  // Under ULFM: it has died, and its peers go on without it.

  std::uint64_t first_sign = 0;  // Orders the first signs of trouble; 0 if there was none.
  std::optional<Time> disconnected_at;
  std::optional<Time> spawned_at;
  std::optional<Time> init_at;
  std::optional<Time> first_barrier_at;
  std::optional<Time> exited_at;

  Session& on(Protocol protocol) { return sessions[static_cast<std::size_t>(protocol)]; }
  const Session& on(Protocol protocol) const {
    return sessions[static_cast<std::size_t>(protocol)];
  }

  bool running() const { return started && !exit; }
  bool unfinalized() const { return std::ranges::any_of(sessions, &Session::active); }
  bool finalized() const { return init_at && !unfinalized(); }

  // What has killed its program, given how the started process ended. The signal is 0 if none has.
  // A wrapper passes the signal on as a status.
  struct FatalSignal {
    int pid = 0;
    int signal = 0;
  };
  FatalSignal fatal_signal(const Exit& end) const {
    if (wrapped && end.code > signal_status_base) return {speaker, end.code - signal_status_base};
    return {pid, end.signal};
  }

  // Of its whole namespace.
  BarrierId current_barrier(const Session& session) const {
    return {id.nspace, session.protocol, session.generation, session.barrier};
  }

  // The session that it has begun in that generation and not finalized, if there is one.
  const Session* active_in(Protocol protocol, std::uint32_t generation) const;
  Session* active_in(Protocol protocol, std::uint32_t generation) {
    return const_cast<Session*>(std::as_const(*this).active_in(protocol, generation));
  }
  bool has_joined(Protocol protocol, std::uint32_t generation) const;
  // Whether it will do nothing more in that generation.
  bool has_left(Protocol protocol, std::uint32_t generation) const;

  const Wait* entry_to(const BarrierId& barrier) const;
  // Whether the program that began the wait is still there to see its end.
  bool is_held_by(const Wait& wait) const;
  // The oldest of those.
  const Wait* current_wait() const;
};

struct Roster {
  int host = 0;
  std::string host_name;
  Policy policy;           // As the options have it, and so without any warning.
  bool has_ulfm = false;   // The option --with-ft.
  int ending_signal = 0;   // The signal that has asked this host's ranks to end, if one has.
  bool is_frozen = false;  // The evidence for the verdict is fixed.
  Members casualties;      // Of all hosts, as far as the judge has told of them.
  std::map<int, Namespace> namespaces;  // Also those that have no rank here.
  std::deque<Process> processes;        // Grows without moving anyone.
  // How often each barrier has failed, for those that have. The keys have attempt 0.
  std::map<BarrierId, std::uint32_t> attempts;
  std::size_t running = 0;  // Processes that have started and not exited.
  std::uint64_t signs = 0;
  std::uint64_t steps = 0;  // Counts the waits that have begun or ended.

  Namespace& add(NamespacePlan plan);
  void forget(int nspace);

  Session& session(ConnectionId id) { return processes[id.process].sessions[id.number]; }

  // Null unless the rank is on this host.
  const Process* find(const RankId& rank) const;
  std::vector<ProcessId> members_of(const BarrierId& barrier) const;

  std::uint32_t attempt_at(BarrierId barrier) const;
  // Whether a message about it has crossed the news that it has failed.
  bool is_stale(const BarrierId& barrier) const { return barrier.attempt != attempt_at(barrier); }
  bool knows_any_of(const BarrierId& barrier) const;

  void note_sign(Process& process) {
    if (process.first_sign == 0) process.first_sign = ++signs;
  }

  // "rank 2 on node1 " and then `what`.
  Cause accuse(const Process& process, CauseKind kind, int status, std::string_view what) const;

  // Who has yet to enter `barrier`, and how long the others have waited in it.
  Absent absent_from(const BarrierId& barrier, Platform* platform, Time now) const;
};

}  // namespace upmi::engine
