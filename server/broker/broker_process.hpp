// One broker's process, from wire-up to exit, however it was started.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "server/broker/broker.hpp"
#include "server/broker/protocol.hpp"
#include "server/broker/run.hpp"
#include "server/broker/wire_up.hpp"
#include "server/io/signals.hpp"

namespace upmi::broker {

// Owns the transport, the wire-up, the Broker and the current run, and gives that run the process's
// signals. The files of boot/ make it, and drive its wire-up. It is used only on the loop's thread.
//
// Until the tree is up, every failure is an exception out of the loop, as in WireUp. A signal
// before the first run is a StartError with its status.
class BrokerProcess {
 public:
  struct Hooks {
    // On the root, once all have reported in. Gets the machines, by broker. Returns nullopt if
    // there is no job to run.
    std::function<std::optional<Plan>(const std::vector<Machine>&)> plan;
    std::function<void()> tree_up = [] {};
    // Before each run.
    std::function<supervisor::Workplace(const Plan&)> prepare = [](const Plan&) {
      return supervisor::Workplace{};
    };
    std::function<void(int pid, const Exit&)> other_child_exited = [](int, const Exit&) {};
    // The user has stopped or continued the launcher, and there is no run.
    std::function<void(bool)> suspended = [](bool) {};
  };

  BrokerProcess(io::Loop& loop, Hooks hooks);

  WireUp& wire_up() { return wire_up_; }

  // Runs the loop until this process may exit, and returns its status. Only the root has a report.
  int serve(ReportFile& report);

 private:
  int lead(Broker& broker, ReportFile& report);
  int follow(Broker& broker, ReportFile& report);
  int finish_run(Broker& broker, ReportFile& report);
  Run* make_run(std::string_view plan);
  void answer_survey(const TreePosition& position, Machine& machine);
  bool awaits_first_run() const { return !broker_ || !broker_->has_had_run(); }
  void signalled(int signal, SignalRoute route);
  void child_exited();
  void front_lost();

  io::Loop& loop_;
  Hooks hooks_;
  Descriptor kept_port_;
  std::unique_ptr<Transport> transport_;
  WireUp wire_up_;
  std::optional<Broker> broker_;  // Once the tree is up.
  std::optional<Plan> plan_;      // Of the run, which refers to it.
  std::unique_ptr<Run> run_;
  io::Signals signals_;
  bool suspended_ = false;
};

}  // namespace upmi::broker
