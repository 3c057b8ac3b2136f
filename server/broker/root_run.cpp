// A running job on broker 0: the same root as on one host, with other hosts below it.

#include "server/broker/job_run.hpp"
#include "server/io/input_reader.hpp"
#include "server/launch/root.hpp"

namespace upmi::broker {
namespace {

class RootRun final : public JobRun {
 public:
  explicit RootRun(Setup setup)
      : JobRun(std::move(setup)),
        root_(setup_.loop, setup_.job, supervisor_setup(), supervisor_hooks(),
              {.console_has_room = [this] { repay_children(); },
               .arrived = [this] { return children_are_done(); },
               .loss = [this] { return output_loss_; }}) {
    if (!relays_input()) return;
    input_reader_.emplace(setup_.loop,
                          [this](std::string piece) { route_input({std::move(piece)}); });
  }

  void signalled(int signal, SignalRoute route) override { root_.signalled(signal, route); }
  void front_lost() override { root_.front_lost(); }
  int finish(ReportFile& report) override { return root_.finish(report); }

 private:
  Supervisor& supervisor() override { return root_.supervisor(); }
  output::Sink& sink() override { return root_.console(); }
  void input_taken(std::uint64_t pieces) override {
    if (input_reader_) input_reader_->note_taken(pieces);
  }

  launch::Root root_;
  std::optional<io::InputReader> input_reader_;
};

}  // namespace

std::unique_ptr<JobRun> make_root_run(JobRun::Setup setup) {
  return std::make_unique<RootRun>(std::move(setup));
}

}  // namespace upmi::broker
