// Runs one host's share of a job: feeds the engine, and hands each of its actions to a part.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "server/engine/engine.hpp"
#include "server/look/stack_sampler.hpp"
#include "server/supervisor/linux_platform.hpp"
#include "server/supervisor/rank_output.hpp"
#include "server/supervisor/ranks.hpp"
#include "server/supervisor/starter.hpp"
#include "server/supervisor/teardown.hpp"
#include "server/supervisor/thread_watch.hpp"

namespace upmi::supervisor {

// What a host's login adds to the job.
struct Workplace {
  std::string directory;  // To change to before the first rank starts, unless it is empty.
  std::vector<Remark> remarks;
};

// Owns the engine and these parts:
//
//   Starter      starts the ranks, on a worker
//   RankSockets  moves their PMI bytes
//   RankOutput   carries their output
//   Ranks        signals, kills and reaps them
//   Teardown     takes the host through the end of the job
//
// launch::Root or a broker calls it, on the loop's thread. It serves one run. Once
// output_passed_on(), it may be destroyed and another made. It reaps every child of the process, so
// only one may exist at a time.
class Supervisor {
 public:
  struct Setup {
    engine::TreeShape tree;
    int host = 0;
    std::string host_name;
    Workplace workplace;
    RankInputs inputs;
  };

  // The root sets the first four. The others are for brokers.
  struct Hooks {
    std::function<void(Verdict)> conclude;
    std::function<void()> ranks_gone = [] {};
    std::function<void()> hurried = [] {};
    std::function<void(engine::TellWhere)> tell_where;
    std::function<void(engine::Up)> to_parent;
    std::function<void(engine::ToChildren)> to_children;
    std::function<void(int pid, const Exit&)> other_child_exited;
  };

  // The ranks start once the loop runs. `job` and `sink` must outlive the supervisor.
  Supervisor(io::Loop& loop, const Job& job, Setup setup, output::Sink& sink, Hooks hooks);

  // Gives the engine any news, and carries out what follows.
  template <class News>
  void tell(const News& news) {
    engine_.advance(io::monotonic_now() - epoch_);
    starter_.catch_up();
    news(engine_);
    act();
  }

  // Call before the loop runs, to keep this host's ranks from starting until release_start().
  void hold_start() { is_start_held_ = true; }
  void release_start() {
    if (std::exchange(is_start_held_, false)) first_turn_.start();
  }
  void signalled(int signal, SignalRoute route);
  void report(engine::Fact fact, const Cause& cause);
  // Call on SIGCHLD.
  void reap();
  void output_has_room() { output_.resume(); }
  // On the root, after the verdict: no host is to wait any longer for a rank's file that stalls.
  void hurry_files();

  const engine::Roster& roster() const { return engine_.roster(); }
  bool has_had_ranks(int child) const { return engine_.has_had_ranks(child); }
  bool ranks_gone() const { return engine_.ending().phase() >= engine::HostPhase::reporting; }
  // Whether the ranks are gone, and the sink and the ranks' files have all that they wrote.
  bool output_passed_on() const {
    return engine_.ending().phase() == engine::HostPhase::done && output_.is_passed_on();
  }

 private:
  output::PatternFacts pattern_facts(const Job& job) const;
  void act();
  // An action that has no overload below is one that ends the job.
  void carry_out(auto& action) { teardown_.carry_out(action); }
  void carry_out(engine::Reply& reply) { sockets_.send(std::move(reply)); }
  void carry_out(engine::Collect& collect) { starter_.gate()->collect(collect.barrier); }
  void carry_out(engine::ReleasePmix& release);
  void carry_out(engine::AnswerPmix& answer) { starter_.gate()->answer(std::move(answer.answer)); }
  void carry_out(engine::FetchData& fetch);
  void carry_out(engine::StartNamespace& start) { starter_.add(start.nspace); }
  void carry_out(engine::CheckLibrary& check) { starter_.check_library(check); }
  void carry_out(engine::Casualty& casualty) {
    if (starter_.gate() != nullptr) starter_.gate()->announce_death(casualty.rank);
  }
  void carry_out(engine::Disown& disown);
  void carry_out(engine::Forget& forget);
  void carry_out(engine::SignalRanks& signal);
  void carry_out(engine::Hurry& hurry);
  void carry_out(engine::CheckOutput& check);
  void carry_out(engine::SampleStacks& order);
  void carry_out(engine::FindLines& order);
  void carry_out(engine::TellWhere& tell) { hooks_.tell_where(std::move(tell)); }
  void carry_out(engine::Notice& notice) { output_.say(notice.text); }
  void carry_out(engine::ToParent& up) { hooks_.to_parent(std::move(up.message)); }
  void carry_out(engine::ToChildren& down) { hooks_.to_children(std::move(down)); }
  void carry_out(engine::Conclude& end) { hooks_.conclude(std::move(end.verdict)); }

  // Null if this process has no room for one.
  look::StackSampler* sampler();
  bool is_own_helper(int pid);

  io::Loop& loop_;
  Setup setup_;
  Hooks hooks_;
  Duration epoch_;
  std::set<ino_t> job_inputs_;
  LinuxPlatform platform_{[this] { return starter_.gate()->are_servers_asleep(); }};
  engine::Engine engine_;
  RankSockets sockets_;
  RankOutput output_;
  Starter starter_;
  Ranks ranks_;
  Teardown teardown_;
  ThreadWatch thread_watch_;
  std::optional<look::StackSampler> sampler_;

  io::IdleTask first_turn_;
  io::Timer deadline_;
  engine::Time armed_for_ = engine::never;
  bool is_start_held_ = false;
  bool acting_ = false;
};

}  // namespace upmi::supervisor
