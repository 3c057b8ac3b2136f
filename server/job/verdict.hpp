// How a job ended, and the words for it.
#pragma once

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/barrier.hpp"
#include "server/job/death.hpp"
#include "server/job/signals.hpp"
#include "server/job/spec.hpp"
#include "server/job/whereabouts.hpp"
#include "server/job/wishes.hpp"

namespace upmi {

// A rank that puts this raw key says that it prints the verdict of a job of its own, and exits
// with that job's status. Broker 0 does, so that an outer `upmi start` adds no second verdict.
constexpr std::string_view own_verdict_key = "upmi-own-verdict";

constexpr int timeout_status = 124;
constexpr int signal_status_base = 128;

// Whether it leaves a core file, where that is allowed.
constexpr bool is_crash_signal(int signal) {
  constexpr int crashes[] = {SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                             SIGFPE,  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS};
  return std::ranges::count(crashes, signal) > 0;
}

// Whether it is a crash that has a place in the program, unlike Ctrl-\ and a scheduler's warning.
constexpr bool is_fault_signal(int signal) {
  return is_crash_signal(signal) && !is_terminating(signal) && !is_warning(signal);
}

// What a process and its children have used.
struct Usage {
  std::int64_t peak_memory = 0;  // Resident bytes, of the largest process. 0: nothing is known.
  Duration cpu_time{};

  // For two measurements of one rank, each of which may have missed some of its processes.
  void raise_to(const Usage& other) {
    peak_memory = std::max(peak_memory, other.peak_memory);
    cpu_time = std::max(cpu_time, other.cpu_time);
  }
  bool operator==(const Usage&) const = default;
};

struct Exit {
  int code = 0;
  int signal = 0;
  bool dumped_core = false;
  Usage usage;

  int status() const { return signal != 0 ? signal_status_base + signal : code; }
  bool operator==(const Exit&) const = default;
};

// Whether it died of a signal that ends jobs, or is a shell that reports such a death.
inline bool is_end_by_signal(const Exit& exit) {
  return is_terminating(exit.status() - signal_status_base);
}

// Whether the process died of a warning signal, or is a shell that such a signal interrupted.
inline bool is_end_by_warning(const Exit& exit) {
  return is_warning(exit.status() - signal_status_base);
}

// Whether the status tells of a crash or of SIGKILL, and so cannot be an answer to a warning.
constexpr bool is_sudden_death(int status) {
  const int signal = status - signal_status_base;
  return signal == SIGKILL || (is_crash_signal(signal) && !is_warning(signal));
}

enum class CauseKind : std::uint8_t {
  none,
  aborted,
  failed,
  unfinalized,
  deserted,
  starved,
  protocol,
  failed_after_finalize,
  own_verdict,
  not_started,
  host_lost,
  timeout,
  interrupted,
  output_closed,
  launcher_failed,
  deadlock,
  wait_timeout,
  silence_timeout,
  last = silence_timeout,
};

// The cause's rank has itself failed, and is not just one that waited.
constexpr bool is_failure_of_rank(CauseKind kind) {
  using enum CauseKind;
  return kind == aborted || kind == failed || kind == unfinalized || kind == deserted ||
         kind == protocol || kind == failed_after_finalize;
}

constexpr bool is_from_watch(CauseKind kind) {
  return kind == CauseKind::deadlock || kind == CauseKind::wait_timeout ||
         kind == CauseKind::silence_timeout;
}
// The verdict on such a cause says where the ranks were.
constexpr bool is_time_limit(CauseKind kind) {
  return kind == CauseKind::timeout || is_from_watch(kind);
}

struct Cause {
  CauseKind kind = CauseKind::none;
  int status = 0;
  std::string text;  // One printable line.
  std::string host;
  std::optional<RankId> rank;
  std::optional<BarrierId> barrier;  // The one that could not complete.
  std::optional<Death> death;
  std::vector<std::string> stderr_tail;  // The rank's last lines, printable. Only in a verdict.
};

// Ranks that the launcher killed at the same point.
struct Killed {
  int nspace = 0;
  std::optional<BarrierId> waiting_in;
  bool within_grace = false;  // SIGTERM was enough.
  RankSet ranks;
};

// Times count from the start of the job on the rank's host.
struct RankRecord {
  RankId id;
  std::string host;
  int pid = 0;
  std::optional<Exit> exit;
  bool killed = false;
  std::optional<Duration> spawned_at;
  std::optional<Duration> init_at;
  std::optional<Duration> first_barrier_at;
  std::optional<Duration> exited_at;
  Binding binding;
};

struct Verdict {
  Cause cause;
  std::vector<std::string> remarks;  // What else the user should know, a line each.
  Members absent;                    // After a timeout: who had not reached `cause.barrier`.
  std::vector<Killed> killed;
  std::vector<RankRecord> ranks;  // Only if a report was asked for.
  Whereabouts where;              // After a time limit.
  // These bear on a restart.
  bool was_interrupted = false;  // Some host has had a signal that ends the job.
  bool was_warned = false;       // The ending may be the ranks' answer to a warning signal.
  bool ranks_succeeded = false;  // Whatever has gone wrong came after that.
};

std::string describe(const Exit& exit);
std::string describe_signal(int signal);

// Lines for standard error, without prefix; none for a success or a quiet end.
std::vector<std::string> describe(const Verdict& verdict);

}  // namespace upmi
