// What the kernel tells of one thread, without disturbing it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "libupmi/base/duration.hpp"

namespace upmi::process {

struct ThreadId {
  int pid = 0;
  int tid = 0;

  std::string folder() const;  // Relative to /proc.
  bool exists() const;         // Needs no descriptor, unlike a read of /proc.
  bool has_begun_to_exit() const;
};

struct ThreadStatus {
  char state = 0;  // As in ps(1); 0 if the thread is gone, or its status cannot be read.
  int tracer = 0;
  std::uint64_t sleeps = 0;       // Voluntary context switches.
  std::uint64_t preemptions = 0;  // The other ones.
  // Sets of signals, with bit 0 for signal 1.
  std::uint64_t blocked = 0;
  std::uint64_t ignored = 0;
  std::uint64_t caught = 0;

  std::uint64_t switches() const { return sleeps + preemptions; }
  bool blocks(int signal) const { return (blocked >> (signal - 1) & 1) != 0; }
  bool ignores(int signal) const { return (ignored >> (signal - 1) & 1) != 0; }
  bool catches(int signal) const { return (caught >> (signal - 1) & 1) != 0; }

  static ThreadStatus of(const ThreadId& thread);
};

struct ThreadTimes {
  Duration running{};
  Duration runnable{};  // Waiting for a CPU.

  static ThreadTimes of(const ThreadId& thread);  // Throws SystemError.
};

// Where a thread that does not run has halted, from /proc/PID/task/TID/syscall.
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

  bool operator==(const Halt&) const = default;
};

// Where the main thread sleeps. Its call is `no_call` if it runs, or if the kernel does not tell.
Halt main_halt(int pid);

// Whether a thread is idle, which means that it does nothing until something else wakes it; and if
// so, who can. Both the census of a standstill and the deadlock watch go by this.
enum class Idleness : std::uint8_t {
  busy,             // It runs, is in a call that does work, or will soon wake by itself.
  awaits_outsider,  // In poll(), or on a futex that another process may share.
  awaits_events,    // In epoll_wait(), as an event loop with nothing to do is.
  awaits_sibling,   // On a futex that only another thread of its own process can wake.
};

// Of a thread that sleeps at `halt`.
Idleness idleness_of(const ThreadId& thread, const Halt& halt);

// Whether every thread of a process sleeps until it is woken: none runs, waits for a CPU or a disk,
// or is stopped. False if the kernel does not tell.
bool is_asleep(int pid);

// Of each thread of a process. Empty if the kernel does not tell.
std::vector<Idleness> idleness_of_threads(int pid);

}  // namespace upmi::process
