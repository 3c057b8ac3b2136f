// Runs one host's share of a job: feeds the engine, and does what it says.
#pragma once

#include <functional>
#include <optional>

#include "server/engine/engine.hpp"
#include "server/look/stack_sampler.hpp"
#include "server/mpi/segments.hpp"
#include "server/supervisor/aftermath.hpp"
#include "server/supervisor/linux_platform.hpp"
#include "server/supervisor/ranks.hpp"
#include "server/supervisor/thread_watch.hpp"

namespace upmi::supervisor {

// What a host's login adds to the job.
struct Workplace {
  std::string directory;  // To change to first, unless it is empty.
  std::vector<Remark> remarks;
};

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
    news(engine_);
    act();
  }

  void signalled(int signal, SignalRoute route);
  void report(engine::Fact fact, const Cause& cause);
  void reap();
  void output_has_room();
  const engine::Roster& roster() const { return engine_.roster(); }
  bool ranks_gone() const { return engine_.ending().phase() >= engine::HostPhase::reporting; }
  // Whether the ranks are gone, and the sink has all that they wrote.
  bool output_passed_on() const {
    return engine_.ending().phase() == engine::HostPhase::done && aftermath_.output_passed_on();
  }

 private:
  output::PatternFacts pattern_facts(const Job& job) const;
  output::OutputRelay make_relay(io::Loop& loop, const Job& job, output::Stream stream);
  void act();
  void carry_out(engine::Reply& reply) { sockets_.send(std::move(reply)); }
  void carry_out(const engine::Collect& collect) { queue_.gate()->collect(collect.barrier); }
  void carry_out(const engine::ReleasePmix& release);
  void carry_out(engine::AnswerPmix& answer) { queue_.gate()->answer(std::move(answer.answer)); }
  void carry_out(const engine::FetchData& fetch);
  void carry_out(const engine::StartNamespace& start) { queue_namespace(start.nspace); }
  void carry_out(const engine::Disown& disown);
  void carry_out(const engine::Forget& forget);
  void carry_out(const engine::SignalRanks& signal);
  void carry_out(const engine::AwaitBackground& order);
  void carry_out(const engine::Inspect& inspect);
  void carry_out(const engine::Terminate& terminate);
  void carry_out(const engine::Kill& kill);
  void carry_out(const engine::Hurry& hurry);
  void carry_out(const engine::CleanUp& clean_up);
  void carry_out(engine::SampleStacks& order);
  void carry_out(engine::FindLines& order);
  void carry_out(engine::TellWhere& tell) { hooks_.tell_where(std::move(tell)); }
  void carry_out(const engine::Notice& notice);
  void carry_out(engine::ToParent& up) { hooks_.to_parent(std::move(up.message)); }
  void carry_out(engine::ToChildren& down) { hooks_.to_children(std::move(down)); }
  void carry_out(engine::Conclude& end) { hooks_.conclude(std::move(end.verdict)); }

  // Null if this process has no room for one.
  look::StackSampler* looker();
  void queue_namespace(int nspace);
  void start_some();
  void give_up(int nspace, const std::exception& error);
  void go_on_starting();
  // Returns whether there may be more.
  bool serve_ranks();
  void print(const RankId& rank, output::Stream stream, std::string_view text);
  bool has_room_for(std::string_view words);
  void collect_exits();
  void check_stragglers();
  bool has_background_job(Duration waited);
  bool is_own_helper(int pid);
  void check_unkillable();
  void check_dumpers();
  void await_file(const std::string& path);
  void cleaned_up(std::vector<std::string> remarks);

  io::Loop& loop_;
  Setup setup_;
  output::Sink& sink_;
  Hooks hooks_;
  Duration epoch_;
  bool gives_notices_;
  LinuxPlatform platform_;
  engine::Engine engine_;
  RankSockets sockets_;
  output::OutputRelay out_;
  output::OutputRelay err_;
  StartQueue queue_;
  Ranks ranks_;
  Aftermath aftermath_;
  ThreadWatch thread_watch_;
  mpi::Segments segments_;
  std::optional<look::StackSampler> sampler_;
  io::IdleTask starting_;
  io::Timer deadline_;
  io::Timer unkillable_;
  io::Timer dumpers_;
  io::Timer retry_start_;
  io::Timer stragglers_;

  bool prepared_ = false;
  bool suspended_ = false;
  bool acting_ = false;
  bool missed_background_job_ = false;
  engine::Time armed_for_ = engine::never;
  std::optional<Duration> killing_since_;
  std::optional<Duration> awaiting_file_since_;
  std::optional<engine::Respite> awaited_background_;
  Duration awaiting_background_since_{};
  std::size_t running_when_checked_ = 0;
  std::size_t notices_held_ = 0;
};

}  // namespace upmi::supervisor
