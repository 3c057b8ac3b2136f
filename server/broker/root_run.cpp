// Broker 0's part of a run: the same root as on one host, with other hosts below it.

#include <utility>

#include "server/broker/children.hpp"
#include "server/broker/input_relay.hpp"
#include "server/broker/run.hpp"
#include "server/launch/root.hpp"

namespace upmi::broker {
namespace {

class RootRun final : public Run {
 public:
  RootRun(Setup setup, const TreePosition& own)
      : input_(setup.loop, setup.broker, setup.job),
        children_(setup.broker, setup.job.spec.rules,
                  {.tell_engine = [this](const auto& news) { root_.supervisor().tell(news); },
                   .sink = [this]() -> output::Sink& { return root_.console(); },
                   .input_taken = [this](const InputTaken& taken) { input_.pass_up(taken); }}),
        root_(setup.loop, setup.job,
              {own.tree, own.self, own.host, std::move(setup.workplace), input_.open()},
              {.to_children = [this](engine::ToChildren down) { children_.send(std::move(down)); },
               .other_child_exited = std::move(setup.other_child_exited)},
              {.console_has_room = [this] { children_.repay(); },
               .arrived = [this] { return children_.are_done(); },
               .loss = [this] { return children_.output_loss(); }}) {}

  void receive(int child, std::string_view bytes) override { children_.receive(child, bytes); }
  void lose(int child, const Loss& loss) override { children_.lose(child, loss); }
  void notice(std::string_view text) override { children_.notice(text); }

  void signalled(int signal, SignalRoute route) override { root_.signalled(signal, route); }
  void front_lost() override { root_.front_lost(); }
  void reap() override { root_.supervisor().reap(); }
  int finish(ReportFile& report) override { return root_.finish(report); }

 private:
  InputRelay input_;
  Children children_;
  launch::Root root_;
};

}  // namespace

std::unique_ptr<Run> make_root_run(Run::Setup setup) {
  const TreePosition& own = setup.broker.position();
  return std::make_unique<RootRun>(std::move(setup), own);
}

}  // namespace upmi::broker
