#include "server/broker/tree_member.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "server/broker/address.hpp"
#include "server/launch/survey.hpp"
#include "server/process/descriptor_limit.hpp"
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

// ZeroMQ aborts, or waits for ever, if it runs out of descriptors.
std::unique_ptr<Transport> open_transport(io::Loop& loop) {
  process::reserve_descriptors(32, "a broker's links");
  return make_zmq_transport(loop);
}

}  // namespace

TreeMember::TreeMember(io::Loop& loop, Hooks hooks)
    : loop_(loop),
      hooks_(std::move(hooks)),
      transport_(open_transport(loop)),
      wire_up_(loop, *transport_, identified(supervisor::this_machine()),
               {.all_reported = hooks_.all_reported,
                .tree_up = [this] { come_up(); },
                .survey = std::bind_front(&TreeMember::answer_survey, this)}) {}

void TreeMember::answer_survey(const TreePosition& position, Machine& machine) {
  const TreeOptions& options = position.options;
  kept_port_ = launch::answer_survey(options.survey, options.network, position.self, machine);
  hooks_.reporting_in();
}

void TreeMember::come_up() {
  broker_.emplace(wire_up_.links(), hooks_.make_run,
                  [this](std::string_view message) { inquiries().receive(message); });
  inquiries_.emplace(loop_, broker(), hooks_.find_service);
  if (hooks_.tree_up) hooks_.tree_up();
}

std::optional<int> TreeMember::renew_port() {
  if (!kept_port_.socket) return std::nullopt;
  return launch::renew_port(kept_port_, broker().position().options.network);
}

}  // namespace upmi::broker
