// Carries out the engine's actions that end a job, and waits for each to take effect.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "server/mpi/segments.hpp"
#include "server/supervisor/ranks.hpp"
#include "server/supervisor/stray_sweep.hpp"

namespace upmi::supervisor {

// An abort reaches a host as Inspect, Kill and CleanUp, in that order. With --grace, Terminate
// comes before Kill. A success is AwaitBackground and then CleanUp. engine/ending.hpp decides which
// comes when, and this class keeps no phase of its own.
//
// Much of what an ending waits for raises no event: a grandchild's exit, the end of a core dump, a
// filter that falls quiet. So poll() checks every wait, and one timer calls it while any is open.
// To add a wait, give it a function like await_background(), and call that from poll().
//
// Owned by the Supervisor, and used on the loop's thread.
class Teardown {
 public:
  struct Setup {
    io::Loop& loop;
    const Rules& rules;
    engine::Engine& engine;
    Starter& starter;
    Ranks& ranks;
    RankSockets& sockets;
    RankOutput& output;
    const std::set<ino_t>& job_inputs;  // As in StraySweep.
    // Whether a child is a helper of upmi's, and so no part of the job.
    std::function<bool(int pid)> is_own_helper;
    std::function<void()> on_timer;  // Should reap, and then call poll().
    std::function<void()> on_ranks_gone;
  };

  explicit Teardown(Setup setup)
      : setup_(std::move(setup)), poller_(setup_.loop, setup_.on_timer) {}

  void carry_out(const engine::SignalRanks& signal);
  void carry_out(const engine::AwaitBackground& order);
  void carry_out(const engine::Inspect& inspect);
  void carry_out(const engine::Terminate& terminate);
  void carry_out(const engine::Kill& kill);
  void carry_out(const engine::CleanUp& clean_up);

  // Call after reaping, and after other news that may end a wait.
  void poll();
  void output_closed() {
    if (background_) poller_.start({});
  }

 private:
  struct BackgroundWait {
    engine::Respite respite;
    Duration since;
    bool missed_job = false;  // In the last search.
  };
  struct CleanUpWait {
    Duration since;
    bool has_yet_to_sweep = false;
    std::optional<StraySweep> sweep;
    std::vector<std::string> remarks;
    std::vector<RankId> tails_to_read;
    int tails_awaited = 0;
    Duration tails_due{};
  };

  // Each returns whether the wait is still open.
  bool await_batch();
  bool await_background();
  bool has_background_job(BackgroundWait& wait);
  bool await_kill();
  bool await_clean_up();
  bool await_sweep(CleanUpWait& wait);
  bool await_tails(CleanUpWait& wait);

  Setup setup_;
  engine::Engine& engine_ = setup_.engine;
  Ranks& ranks_ = setup_.ranks;
  mpi::Segments segments_;
  std::optional<BackgroundWait> background_;
  std::optional<CleanUpWait> clean_up_;
  io::Timer poller_;
};

}  // namespace upmi::supervisor
