// What the kernel tells of one thread, without disturbing it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "libupmi/base/duration.hpp"

namespace upmi::process {

struct ThreadId {
  int pid = 0;
  int tid = 0;

  std::string folder() const;  // Relative to /proc.
};

struct ThreadStatus {
  char state = 0;  // As in ps(1); 0 if the thread is gone.
  int tracer = 0;
  std::uint64_t sleeps = 0;
  std::uint64_t preemptions = 0;
  // Sets of signals, with bit 0 for signal 1.
  std::uint64_t blocked = 0;
  std::uint64_t ignored = 0;
  std::uint64_t caught = 0;

  bool blocks(int signal) const { return (blocked >> (signal - 1) & 1) != 0; }
  bool ignores(int signal) const { return (ignored >> (signal - 1) & 1) != 0; }
  bool is_deaf_to(int signal) const { return blocks(signal) || ignores(signal); }
  bool catches(int signal) const { return (caught >> (signal - 1) & 1) != 0; }

  static ThreadStatus of(const ThreadId& thread);
};

struct ThreadTimes {
  Duration running{};
  Duration runnable{};  // Waiting for a CPU.

  static ThreadTimes of(const ThreadId& thread);  // Throws SystemError.
};

// Where a thread is that does not run.
struct Halt {
  static constexpr long no_call = -1;

  long call = no_call;  // The system call that it sleeps in.
  std::array<std::uint64_t, 6> arguments{};
  std::uint64_t stack_pointer = 0;
  std::uint64_t program_counter = 0;

  // Nothing if it runs or is gone. Throws SystemError if this process may not trace it.
  static std::optional<Halt> of(const ThreadId& thread);

  // Whether the call only waits, for a descriptor, a thread, a child, a signal or the time.
  bool is_a_wait() const;
  bool is_epoll() const;
  bool awaits_child() const;
  // Whether it is on a futex, and has no time limit.
  bool awaits_wakeup() const;

  bool operator==(const Halt&) const = default;
};

// Where the main thread sleeps. Its call is `no_call` if it runs, or if the kernel does not tell.
Halt main_halt(int pid);

// Whether all its threads sleep until another thread or a descriptor wakes them, and no timer soon
// will.
bool only_waits(int pid);

// Those that wait for anything but another thread, or do not wait, less that many idle event loops.
// Nothing if that is hidden.
std::optional<int> count_busy_threads(int pid, int event_loops);

}  // namespace upmi::process
