// What one host knows about the job's namespaces, and about its own processes.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/engine/namespace.hpp"

namespace upmi::engine {

// One process's standing on one protocol.
struct Session {
  enum class State : std::uint8_t { fresh, active, finalized };

  State state = State::fresh;
  bool waiting = false;  // In a barrier of its whole namespace.
  bool closed = false;
  std::uint32_t commits = 0;
  std::uint32_t generation = 0;
  std::uint32_t barrier = 0;  // The one that it waits in, or would enter next.
  int speaker = 0;            // The pid of the program that initialised, if it is known.

  bool active() const { return state == State::active; }
  bool open() const { return active() && !closed; }
  // Whether it will do nothing more in that generation.
  bool has_left(std::uint32_t wanted) const {
    return closed || generation > wanted || (generation == wanted && state == State::finalized);
  }
};

struct Wait {
  BarrierId in;
  Time since{};
  std::uint64_t ticket = 0;  // Of a lookup or a read.
};

struct Process {
  ProcessId index = 0;
  RankId id;
  int appnum = 0;
  int pid = 0;
  std::array<Session, 2> sessions;
  // PMIx has calls that do not block, so there may be several. A barrier stays here until it is
  // released, even if the process has left meanwhile.
  std::vector<Wait> waits;
  std::optional<Exit> exit;
  std::unique_ptr<Cause> complaint;  // It aborted or broke the protocol, and is heard no more.
  std::unique_ptr<Binding> binding;
  std::unique_ptr<Death> death;

  bool started = false;
  bool disowned = false;  // Its fate does not count: its spawn failed, or its number is unused.
  bool awaited = false;   // Its parent waits for it outside PMI, so it has to initialise.
  bool wrapped = false;   // The program that initialised is not the process that was started.
  bool gives_own_verdict = false;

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
  bool unfinalized() const { return on(Protocol::pmi).active() || on(Protocol::pmix).active(); }
  bool finalized() const { return init_at && !unfinalized(); }

  // Of its whole namespace.
  BarrierId current_barrier(Protocol protocol) const {
    return {id.nspace, protocol, on(protocol).generation, on(protocol).barrier};
  }

  // The generation and number of the first such barrier that it has not entered, and still could.
  std::pair<std::uint32_t, std::uint32_t> next_barrier(Protocol protocol) const {
    const Session& session = on(protocol);
    if (session.state == Session::State::finalized) return {session.generation + 1, 0};
    return {session.generation, session.barrier + (session.waiting ? 1 : 0)};
  }

  const Wait* entry_to(const BarrierId& barrier) const;
  // Whether the program that began the wait is still there to see its end.
  bool is_held_by(const Wait& wait) const {
    const Session& session = on(wait.in.protocol);
    return session.open() && (wait.ticket != 0 || session.generation == wait.in.generation);
  }
  // The oldest of those.
  const Wait* current_wait() const;
};

constexpr Protocol protocols[] = {Protocol::pmi, Protocol::pmix};

struct Roster {
  int host = 0;
  std::string host_name;
  std::map<int, Namespace> namespaces;  // Also those that have no rank here.
  std::deque<Process> processes;        // Grows without moving anyone.
  // How often each barrier has timed out, for those that have. The keys have attempt 0.
  std::map<BarrierId, std::uint32_t> attempts;
  std::uint64_t signs = 0;
  std::uint64_t steps = 0;  // Counts the waits that have begun or ended.

  Namespace& add(NamespacePlan plan);
  void forget(int nspace);

  // Null unless the rank is on this host.
  const Process* find(const RankId& rank) const;
  std::vector<ProcessId> members_of(const BarrierId& barrier) const;

  std::uint32_t attempt_at(BarrierId barrier) const;
  // Whether a message about it has crossed the news that it timed out.
  bool is_stale(const BarrierId& barrier) const { return barrier.attempt != attempt_at(barrier); }
  bool knows_any_of(const BarrierId& barrier) const;

  void note_sign(Process& process) {
    if (process.first_sign == 0) process.first_sign = ++signs;
  }

  // "rank 2 on node1 " and then `what`.
  Cause accuse(const Process& process, CauseKind kind, int status, std::string_view what) const;

  // Who has yet to enter `barrier`.
  Absent absent_from(const BarrierId& barrier, Platform* platform) const;
  std::optional<Duration> longest_wait(const BarrierId& barrier, Time now) const;
};

}  // namespace upmi::engine
