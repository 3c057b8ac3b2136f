// One host's part of a simulated run: a real engine and real Children, with simulated ranks.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "server/broker/children.hpp"
#include "t/sim/boot/timeline.hpp"

namespace upmi::sim {

// Each rank enters one barrier and then exits with 0. Only the culprit exits with 3 instead.
class HostRun final : public broker::LinkUser, output::Sink {
 public:
  static constexpr int culprit_status = 3;

  // What the hosts of one run share, and what the oracle reads.
  struct Stage {
    std::optional<int> culprit;
    int ranks_entered = 0;
    int ranks_released = 0;
    std::optional<Verdict> verdict;
    std::string notices;
  };

  HostRun(Process& process, Random& random, broker::Broker& broker, Job job, Stage& stage,
          const Timeline& timeline);

  void receive(int peer, std::string_view bytes) override;
  void lose(int peer, const broker::Loss& loss) override;

  // A branch is over with its summary, and the root with the verdict. Unlike a real run it does not
  // wait for Done, so that its children's last messages come late.
  bool is_over() const { return over_; }
  bool has_living_rank() const { return engine_.roster().running > 0; }

 private:
  void write(output::Stream /*stream*/, output::Author /*author*/,
             std::string_view /*bytes*/) override {}
  bool full(output::Stream /*stream*/) const override { return false; }
  void say(std::string_view text) override { append(stage_.notices, text, '\n'); }

  void tell(const broker::Children::News& news);
  void after(Duration delay, Action action);
  void carry_out(engine::Action action);
  void send_up(const broker::Upward& message);
  void start_rank(engine::ProcessId id);
  void hear_reply(const engine::Reply& reply);
  void end_rank(engine::ProcessId id, const Exit& exit);

  Process& process_;
  Random& random_;
  broker::Broker& broker_;
  Job job_;
  Stage& stage_;
  const Timeline& timeline_;
  Duration began_;
  engine::Engine engine_;
  broker::Children children_;
  std::optional<engine::Time> alarm_;
  bool over_ = false;
  std::shared_ptr<int> lifetime_ = std::make_shared<int>();  // For actions that are due later.
};

}  // namespace upmi::sim
