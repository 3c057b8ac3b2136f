// What one host knows about its processes.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "server/engine/actions.hpp"

namespace upmi::engine {

// One process's standing on one protocol.
struct Session {
  enum class State : std::uint8_t { fresh, active, finalized };

  State state = State::fresh;
  bool waiting = false;
  bool closed = false;
  std::uint32_t generation = 0;
  std::uint32_t barrier = 0;  // The one that it waits in, or would enter next.
  Time since{};               // When it connected, or last entered a barrier.

  bool active() const { return state == State::active; }
  bool blocked() const { return waiting && !closed; }
};

struct Process {
  RankId id;
  int appnum = 0;
  int pid = 0;
  std::array<Session, 2> sessions;
  std::optional<Exit> exit;
  std::unique_ptr<Cause> complaint;  // It aborted or broke the protocol, and is heard no more.

  bool started = false;
  bool disowned = false;  // Part of a spawn that failed: its fate does not count.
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

  BarrierId current_barrier(Protocol protocol) const {
    return {id.nspace, protocol, on(protocol).generation, on(protocol).barrier};
  }

  // The first barrier that it has not entered, and still could.
  BarrierId next_barrier(Protocol protocol) const {
    const Session& session = on(protocol);
    if (session.state == Session::State::finalized) {
      return {id.nspace, protocol, session.generation + 1, 0};
    }
    return {id.nspace, protocol, session.generation, session.barrier + (session.waiting ? 1 : 0)};
  }
};

constexpr Protocol protocols[] = {Protocol::pmi, Protocol::pmix};

struct Roster {
  std::string host_name;
  std::deque<Process> processes;  // Grows without moving anyone.
  std::uint64_t signs = 0;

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
