// One broker's process, from wire-up to exit, however it was started.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "server/broker/job_run.hpp"
#include "server/broker/wire_up.hpp"
#include "server/io/signals.hpp"

namespace upmi::broker {

// Until the tree is up, every failure is an exception out of the loop, as in WireUp. A signal is a
// StartError with its status.
class Broker {
 public:
  struct Hooks {
    // See WireUp.
    std::function<Start(std::vector<Machine>)> plan;
    // Called before the job runs.
    std::function<supervisor::Workplace(const Start&)> tree_up = [](const Start&) {
      return supervisor::Workplace{};
    };
    std::function<void(int pid, const Exit&)> other_child_exited = [](int, const Exit&) {};
    // The user has stopped or continued the launcher, and there is no job yet.
    std::function<void(bool)> suspended = [](bool) {};
  };

  Broker(io::Loop& loop, Hooks hooks);

  WireUp& wire_up() { return wire_up_; }

  // Runs until this broker may exit, and returns its status. Only the root has a report.
  int run(ReportFile& report);

 private:
  void answer_survey(const TreePosition& position, Machine& machine);
  void begin(Start start);
  void signalled(int signal, SignalRoute route);
  void child_exited();
  void front_lost();

  io::Loop& loop_;
  Hooks hooks_;
  Descriptor kept_port_;
  std::unique_ptr<Transport> transport_;
  WireUp wire_up_;
  std::unique_ptr<JobRun> job_;
  io::Signals signals_;
  bool suspended_ = false;
};

}  // namespace upmi::broker
