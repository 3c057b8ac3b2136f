// One host's part of a simulated run: a real engine and real Children, with simulated ranks.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/children.hpp"
#include "t/sim/runs/stage.hpp"

namespace upmi::sim {

// Stands for a RootRun or a BranchRun, with its supervisor. The ranks are processes of their own,
// so they live and die even while the broker is held up. Its owner keeps it until the launch is
// over.
class HostRun final : public broker::LinkUser, output::Sink {
 public:
  using TakeNote = std::function<void(const broker::ForNextRun&)>;

  // Only the root has `take_note`. Other brokers pass their notes up.
  HostRun(Stage& stage, Member& member, Job job, TakeNote take_note = {});

  void receive(int peer, std::string_view bytes) override;
  void lose(int peer, const broker::Loss& loss) override;
  void signalled(int signal);

  const Job& job() const { return job_; }
  bool is_health_check() const { return job_.spec.programs.front().argv.front() == "/bin/sh"; }
  // On the root, once it may be printed.
  std::optional<Verdict> verdict() const;
  // Whether the run is over on this host, and on all that are below it and not lost.
  bool is_over() const;
  void finish();
  // As the front does once the broker is dead.
  void kill_ranks();

 private:
  void write(output::Stream /*stream*/, output::Author /*author*/,
             std::string_view /*bytes*/) override {}
  bool full(output::Stream /*stream*/) const override { return false; }
  void say(std::string_view text) override { stage_.timeline.trace("upmi: ", text); }

  void tell(const broker::Children::News& news);
  void after(Duration delay, Action action);
  void carry_out(engine::Action action);
  void send_up(const broker::Upward& message);

  void start_check(engine::ProcessId id);
  void start_rank(engine::ProcessId id);
  void hear_reply(const engine::Reply& reply);
  void in_rank_after(engine::ProcessId id, Duration delay, Action action);
  void terminate(engine::ProcessId id);
  void die_after(engine::ProcessId id, Duration delay, Exit exit);
  void die(engine::ProcessId id, const Exit& exit);

  Stage& stage_;
  Member& member_;
  broker::Broker& broker_;
  Job job_;
  std::string host_;
  const HostPlan* host_plan_ = nullptr;  // Null on the root.
  std::vector<int> ranks_;               // By process.
  Duration epoch_;
  engine::Engine engine_;
  broker::Children children_;
  std::set<engine::ProcessId> living_;
  std::optional<engine::Time> alarm_;
  std::optional<Verdict> verdict_;
  bool is_finished_ = false;
};

}  // namespace upmi::sim
