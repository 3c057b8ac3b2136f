// One broker's part of a run: a supervisor, joined to the brokers above and below.
//
//                root_run.cpp        branch_run.cpp
//   output to    the console         the parent, through an Uplink
//   the ranks    launch::Root        a Supervisor
//   below        Children            Children
//   input        InputRelay          InputRelay
#pragma once

#include <functional>
#include <memory>

#include "server/broker/broker.hpp"
#include "server/job/report.hpp"
#include "server/supervisor/supervisor.hpp"

namespace upmi::broker {

// BrokerProcess owns it and calls these methods. The Broker calls those of LinkUser. All calls are
// on the loop's thread. The ranks start once the loop runs.
class Run : public LinkUser {
 public:
  // What it refers to must outlive the run.
  struct Setup {
    io::Loop& loop;
    Broker& broker;
    const Job& job;
    supervisor::Workplace workplace;
    std::function<void(int pid, const Exit&)> other_child_exited;
  };

  virtual void signalled(int signal, SignalRoute route) = 0;
  virtual void front_lost() = 0;
  virtual void reap() = 0;

  // Runs the loop until the run is over on this host and on all that are below it and not lost.
  // Returns this broker's status, which on the root is the job's.
  virtual int finish(ReportFile& report) = 0;
};

std::unique_ptr<Run> make_root_run(Run::Setup setup);
std::unique_ptr<Run> make_branch_run(Run::Setup setup);

}  // namespace upmi::broker
