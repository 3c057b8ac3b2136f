// A running job on any broker but the root: output and news go up to the parent.

#include "server/broker/job_run.hpp"
#include "server/broker/uplink.hpp"

namespace upmi::broker {
namespace {

using engine::Engine;

class BranchRun final : public JobRun {
 public:
  explicit BranchRun(Setup setup)
      : JobRun(std::move(setup)),
        uplink_(
            setup_.loop, setup_.job, [this](const Upward& message) { send_up(message); },
            [this] { on_room(); }),
        supervisor_(setup_.loop, setup_.job, supervisor_setup(), uplink_, hooks()) {}

  void signalled(int signal, SignalRoute route) override { supervisor_.signalled(signal, route); }

  void front_lost() override {
    supervisor_.report(engine::Fact::host_lost,
                       host_lost(position().self, position().host, "it was killed"));
    supervisor_.tell([](Engine& engine) { engine.ending().front_killed(); });
  }

  int finish(ReportFile& /*report*/) override {
    setup_.loop.run_until(
        [&] { return supervisor_.output_passed_on() && children_are_done() && uplink_.empty(); });
    if (parent_ == Parent::listening) parent_ = Parent::told_done;
    send_up(Done{output_loss_, shared_input_offset()});
    // Exiting now could lose what ZeroMQ has yet to send.
    setup_.loop.run_until(
        [&] { return parent_ != Parent::told_done && !setup_.links.any_child_left(); });
    if (parent_ == Parent::said_goodbye) return 0;
    // The root speaks for the job. If it is the one that was lost, its first child does.
    if (position().self == 1) throw std::runtime_error(parent_loss_ + "; killed the ranks");
    return 1;
  }

 private:
  enum class Parent : std::uint8_t { listening, told_done, said_goodbye, lost };

  Supervisor& supervisor() override { return supervisor_; }
  output::Sink& sink() override { return uplink_; }
  void input_taken(std::uint64_t pieces) override { send_up(InputTaken{pieces}); }

  Supervisor::Hooks hooks() {
    Supervisor::Hooks hooks = supervisor_hooks();
    hooks.to_parent = [this](engine::Up message) { send_up(std::move(message)); };
    return hooks;
  }

  void send_up(const Upward& message) {
    setup_.links.send(position().parent(), encode_upward(message));
  }

  void on_room() {
    repay_children();
    supervisor_.output_has_room();
  }

  void from_parent(Downward&& message) override {
    std::visit(Overloaded{
                   [&](engine::Down& down) {
                     supervisor_.tell([&](Engine& engine) { engine.from_parent(std::move(down)); });
                   },
                   [&](Credit& credit) { uplink_.credit(credit); },
                   [&](Input& input) { route_input(std::move(input)); },
                   [&](Goodbye& /*goodbye*/) { parent_ = Parent::said_goodbye; },
                   [&](Start& /*start*/) {
                     setup_.links.drop(position().parent(), "it started the job twice");
                   },
               },
               message);
  }

  void lose_parent(const Cause& cause) override {
    // A parent that has all our output may exit before its goodbye is out.
    parent_ = parent_ == Parent::listening ? Parent::lost : Parent::said_goodbye;
    parent_loss_ = cause.text;
    uplink_.cut();
    supervisor_.tell([](Engine& engine) { engine.lose_parent(); });
  }

  Uplink uplink_;
  Supervisor supervisor_;
  Parent parent_ = Parent::listening;
  std::string parent_loss_;
};

}  // namespace

std::unique_ptr<JobRun> make_branch_run(JobRun::Setup setup) {
  return std::make_unique<BranchRun>(std::move(setup));
}

}  // namespace upmi::broker
