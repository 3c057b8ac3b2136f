// For --trace-crashes: stays attached to every thread of the ranks and of their descendants, and
// holds a process that is about to die of a fault until its stack has been read.
//
// A signal handler that was preloaded would miss static programs, stack overflows and programs that
// install their own handlers. ptrace sees the signal that really ends the process.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/io/loop.hpp"
#include "server/look/traced_threads.hpp"

namespace upmi::look {

// Owns the thread that is the tracer. The supervisor calls it, on the loop's thread. Only one may
// exist at a time. The static methods are for any thread, and do nothing while none exists.
//
// The loop's waitpid() gets the kernel's reports on traced threads, and has to pass them on. A
// traced thread that has stopped waits for that.
class CrashTracer {
 public:
  // The loop calls `hooks`. A crashed process is held until release(), and for `longest_hold` at
  // most. Throws std::runtime_error if there is no thread or descriptor to be had.
  CrashTracer(io::Loop& loop, Duration longest_hold, TracedThreads::Hooks hooks);
  CrashTracer(const CrashTracer&) = delete;
  CrashTracer& operator=(const CrashTracer&) = delete;
  // Ends the thread, upon which the kernel lets go of the processes that still run.
  ~CrashTracer();

  // Lets a crashed process die of its signal.
  void release(int pid);

  // For a new process that waits before its exec. Blocks until it is traced, or cannot be.
  static void attach(int pid);
  static void notice_stop(int tid);
  static void notice_exit(int tid);
  // /proc shows a thread that SIGSTOP or Ctrl-Z has stopped as stopped by its tracer. Blocks.
  static bool is_stopped_by_signal(int tid);

  class Mailbox;

 private:
  void deliver();

  TracedThreads::Hooks hooks_;
  io::Doorbell doorbell_;
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace upmi::look
