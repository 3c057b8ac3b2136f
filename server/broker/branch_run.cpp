// The part of a run on any broker but the root: output and news go up to the parent.

#include <unistd.h>

#include <optional>
#include <utility>

#include "server/broker/children.hpp"
#include "server/broker/input_relay.hpp"
#include "server/broker/run.hpp"
#include "server/broker/uplink.hpp"

namespace upmi::broker {
namespace {

using engine::Engine;

class BranchRun final : public Run {
 public:
  BranchRun(Setup setup, const TreePosition& own)
      : loop_(setup.loop),
        broker_(setup.broker),
        own_(own),
        uplink_(loop_, broker_, setup.job, [this] { uplink_has_room(); }),
        input_(loop_, broker_, setup.job),
        children_(broker_, setup.job.spec.rules,
                  {.tell_engine = [this](const auto& news) { supervisor_.tell(news); },
                   .sink = [this]() -> output::Sink& { return uplink_; },
                   .input_taken = [this](const InputTaken& taken) { input_.pass_up(taken); }}),
        supervisor_(
            loop_, setup.job,
            {own.tree, own.self, own.host, std::move(setup.workplace), input_.open()}, uplink_,
            {.to_parent = [this](engine::Up up) { send_up(std::move(up)); },
             .to_children = [this](engine::ToChildren down) { children_.send(std::move(down)); },
             .other_child_exited = std::move(setup.other_child_exited)}) {}

  void receive(int peer, std::string_view bytes) override {
    own_.is_parent(peer) ? hear_parent(bytes) : children_.receive(peer, bytes);
  }
  void lose(int peer, const Loss& loss) override {
    own_.is_parent(peer) ? lose_parent(loss) : children_.lose(peer, loss);
  }
  void notice(std::string_view text) override { children_.notice(text); }

  void signalled(int signal, SignalRoute route) override { supervisor_.signalled(signal, route); }
  void reap() override { supervisor_.reap(); }

  void front_lost() override {
    supervisor_.report(engine::Fact::host_lost, host_lost(own_.self, own_.host, "it was killed"));
    supervisor_.tell([](Engine& engine) { engine.ending().front_killed(); });
  }

  int finish(ReportFile& /*report*/) override {
    loop_.run_until(
        [&] { return supervisor_.output_passed_on() && children_.are_done() && uplink_.empty(); });
    input_.finish();
    send_up(Done{children_.output_loss()});
    if (!parent_loss_) return 0;
    // The root speaks for the job. If the root is lost, its first child does.
    if (own_.self == 1) {
      write_all(STDERR_FILENO, concat("upmi: ", parent_loss_->text, "; killed the ranks\n"));
    }
    return 1;
  }

 private:
  void send_up(const Upward& message) { broker_.send(own_.parent(), encode_upward(message)); }

  void uplink_has_room() {
    children_.repay();
    supervisor_.output_has_room();
  }

  void hear_parent(std::string_view bytes) {
    std::optional<Downward> message = decode_downward(bytes);
    if (!message) return broker_.drop(own_.parent(), sent_nonsense);
    const Overloaded by_kind{
        [&](engine::Down& down) {
          supervisor_.tell([&](Engine& engine) { engine.from_parent(std::move(down)); });
        },
        [&](Credit& credit) { uplink_.credit(credit); },
        [&](Input& input) { input_.pass_down(std::move(input)); },
    };
    std::visit(by_kind, *message);
  }

  void lose_parent(const Loss& loss) {
    parent_loss_ = host_lost(own_.parent(), broker_.links().host_of(own_.parent()), loss.why);
    uplink_.cut();
    supervisor_.tell([](Engine& engine) { engine.lose_parent(); });
  }

  io::Loop& loop_;
  Broker& broker_;
  const TreePosition& own_;
  Uplink uplink_;
  InputRelay input_;
  Children children_;
  supervisor::Supervisor supervisor_;
  std::optional<Cause> parent_loss_;
};

}  // namespace

std::unique_ptr<Run> make_branch_run(Run::Setup setup) {
  const TreePosition& own = setup.broker.position();
  return std::make_unique<BranchRun>(std::move(setup), own);
}

}  // namespace upmi::broker
