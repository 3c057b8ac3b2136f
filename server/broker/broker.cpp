#include "server/broker/broker.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "server/broker/address.hpp"
#include "server/broker/zmq_transport.hpp"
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

Broker::Broker(io::Loop& loop, Hooks hooks)
    : loop_(loop),
      hooks_(std::move(hooks)),
      transport_(make_zmq_transport(loop)),
      wire_up_(loop, *transport_, identified(supervisor::this_machine()),
               {.plan = hooks_.plan,
                .tree_up = [this](Start start) { begin(std::move(start)); },
                .survey = std::bind_front(&Broker::answer_survey, this)}),
      signals_(loop,
               {.signalled = [this](int signal, SignalRoute route) { signalled(signal, route); },
                .child_exited = [this] { child_exited(); },
                .front_lost = [this] { front_lost(); },
                .manages_job = launch::signals_whole_job}) {}

int Broker::run(ReportFile& report) {
  loop_.run_until([&] { return wire_up_.tree_is_up(); });
  const int status = job_ ? job_->finish(report) : 0;
  // Waiting for the children to go makes the root the last to exit.
  loop_.run_until([&] { return !wire_up_.links().any_child_left(); });
  return status;
}

void Broker::answer_survey(const TreePosition& position, Machine& machine) {
  const TreeOptions& options = position.options;
  kept_port_ = launch::answer_survey(options.survey, options.network, position.self, machine);
}

void Broker::begin(Start start) {
  supervisor::Workplace workplace = hooks_.tree_up(start);
  if (!start.job) return;
  Links& links = wire_up_.links();
  JobRun::Setup setup{loop_, links, std::move(*start.job), std::move(workplace),
                      hooks_.other_child_exited};
  job_ = links.position().is_root() ? make_root_run(std::move(setup))
                                    : make_branch_run(std::move(setup));
  links.hand_over_to(*job_);
  if (suspended_) job_->signalled(SIGTSTP, SignalRoute::front);
}

void Broker::signalled(int signal, SignalRoute route) {
  if (job_) return job_->signalled(signal, route);
  if (is_terminating(signal)) {
    throw StartError(signal_status_base + signal,
                     concat("received ", describe_signal(signal), " before the job began"));
  }
  if (!is_job_control(signal)) return;
  suspended_ = signal == SIGTSTP;
  hooks_.suspended(suspended_);
}

void Broker::child_exited() {
  if (job_) return job_->reap();
  process::reap_children(hooks_.other_child_exited);
}

void Broker::front_lost() {
  if (!job_) throw std::runtime_error("killed before the job began");
  job_->front_lost();
}

}  // namespace upmi::broker
