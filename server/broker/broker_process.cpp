#include "server/broker/broker_process.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "server/broker/address.hpp"
#include "server/launch/front.hpp"
#include "server/launch/survey.hpp"
#include "server/process/children.hpp"
#include "server/supervisor/capacity.hpp"

namespace upmi::broker {
namespace {

// Containers may share a network and a host name, and still not see each other's processes.
Machine identified(Machine machine) {
  struct stat processes {};
  stat("/proc/self/ns/pid", &processes);
  machine.identity = concat(network_id(), '/', processes.st_ino, '/', getuid(), '/', machine.name);
  return machine;
}

}  // namespace

BrokerProcess::BrokerProcess(io::Loop& loop, Hooks hooks)
    : loop_(loop),
      hooks_(std::move(hooks)),
      transport_(make_zmq_transport(loop)),
      wire_up_(loop, *transport_, identified(supervisor::this_machine()),
               {.all_reported = [this](const auto& machines) { plan_ = hooks_.plan(machines); },
                .tree_up =
                    [this] {
                      broker_.emplace(wire_up_.links(),
                                      std::bind_front(&BrokerProcess::make_run, this));
                      hooks_.tree_up();
                    },
                .survey = std::bind_front(&BrokerProcess::answer_survey, this)}),
      signals_(loop, {.signalled = std::bind_front(&BrokerProcess::signalled, this),
                      .child_exited = [this] { child_exited(); },
                      .front_lost = [this] { front_lost(); },
                      .manages_job = launch::signals_whole_job}) {}

int BrokerProcess::serve(ReportFile& report) {
  loop_.run_until([&] { return broker_.has_value(); });
  Broker& broker = broker_.value();
  const int status = broker.position().is_root() ? lead(broker, report) : follow(broker, report);
  loop_.run_until([&] { return broker.may_exit(); });
  return status;
}

// The root decides here which runs there are, and when the launch is over.
int BrokerProcess::lead(Broker& broker, ReportFile& report) {
  int status = 0;
  if (plan_) {
    broker.begin_run(encode_plan(*plan_));
    status = finish_run(broker, report);
  }
  broker.dismiss();
  return status;
}

// Every other broker plays its part in whichever runs the root begins.
int BrokerProcess::follow(Broker& broker, ReportFile& report) {
  int status = 0;
  while (true) {
    loop_.run_until([&] { return broker.has_run() || broker.is_dismissed(); });
    if (!broker.has_run()) return status;
    status = finish_run(broker, report);
  }
}

int BrokerProcess::finish_run(Broker& broker, ReportFile& report) {
  const int status = run_->finish(report);
  broker.end_run();
  run_.reset();
  return status;
}

Run* BrokerProcess::make_run(std::string_view plan) {
  Broker& broker = broker_.value();
  const TreePosition& position = broker.position();
  // The root keeps its own plan, whose job has parts that do not travel.
  if (!position.is_root()) plan_ = decode_plan(plan, position.tree.hosts);
  if (!plan_) return nullptr;
  Run::Setup setup{loop_, broker, plan_->job, hooks_.prepare(*plan_), hooks_.other_child_exited};
  run_ = position.is_root() ? make_root_run(std::move(setup)) : make_branch_run(std::move(setup));
  if (suspended_) run_->signalled(SIGTSTP, SignalRoute::front);
  return run_.get();
}

void BrokerProcess::answer_survey(const TreePosition& position, Machine& machine) {
  const TreeOptions& options = position.options;
  kept_port_ = launch::answer_survey(options.survey, options.network, position.self, machine);
}

// After a run, nothing but its dismissal ends a broker. An earlier exit could lose the run's last
// messages, which ZeroMQ may still hold.
void BrokerProcess::signalled(int signal, SignalRoute route) {
  if (is_job_control(signal)) suspended_ = signal == SIGTSTP;
  if (run_) return run_->signalled(signal, route);
  if (is_job_control(signal)) hooks_.suspended(suspended_);
  if (is_terminating(signal) && awaits_first_run()) {
    throw StartError(signal_status_base + signal,
                     concat("received ", describe_signal(signal), " before the job began"));
  }
}

void BrokerProcess::child_exited() {
  if (run_) return run_->reap();
  process::reap_children(hooks_.other_child_exited);
}

void BrokerProcess::front_lost() {
  if (run_) return run_->front_lost();
  if (awaits_first_run()) throw std::runtime_error("killed before the job began");
}

}  // namespace upmi::broker
