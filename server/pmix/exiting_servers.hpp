// The processes of servers that have been told to exit, until they are reaped.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "server/io/loop.hpp"

namespace upmi::pmix {

// An exiting server removes the files that its clients have registered with libpmix. It gets a
// second for that, and is then killed. The Gate owns this object, and reports the exits.
class ExitingServers {
 public:
  explicit ExitingServers(io::Loop& loop) : timer_(loop, [this] { kill_all(); }) {}
  ~ExitingServers() { wait(); }

  void add(int pid) {
    pids_.insert(pid);
    timer_.start(patience);
  }
  bool contains(int pid) const { return pids_.contains(pid); }
  // Returns false if `pid` is not among them.
  bool exited(int pid) { return pids_.erase(pid) > 0; }
  // Whether any has neither exited nor been killed.
  bool any_is_cleaning_up() const { return !pids_.empty() && timer_.running(); }

  // Blocks until all are reaped. A process that SIGKILL does not end is left behind after 10 s.
  void wait() {
    for (const auto limit : {patience, std::chrono::seconds{10}}) {
      const Duration end = io::monotonic_now() + limit;
      while (reap() && io::monotonic_now() < end) usleep(200);
      kill_all();
    }
    pids_.clear();
  }

 private:
  static constexpr std::chrono::seconds patience{1};

  // Returns whether any is left.
  bool reap() {
    std::erase_if(pids_, [](int pid) { return waitpid(pid, nullptr, WNOHANG) != 0; });
    return !pids_.empty();
  }
  void kill_all() {
    reap();  // Other code may have reaped a process, whose pid is then no longer ours to kill.
    for (const int pid : pids_) kill(pid, SIGKILL);
  }

  std::set<int> pids_;
  io::Timer timer_;
};

}  // namespace upmi::pmix
