#include "plugins/simple/claim.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <mutex>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "plugins/simple/channel.hpp"

namespace upmi::plugins::simple {
namespace {

struct LastClaim {
  std::mutex mutex;
  bool held = false;
  pid_t process = 0;
  ino_t socket = 0;  // 0 for PMI_PORT
  Claim::Condition condition = Claim::Condition::fresh;
};
constinit LastClaim last;

void refuse_if_unusable() {
  if (last.process != getpid()) {
    throw Failure(UPMI_ESTATE, "the PMI connection belongs to the process that forked this one");
  }
  if (last.condition == Claim::Condition::spent) {
    throw Failure(UPMI_ESTATE,
                  "this process has used its PMI connection before, and this launcher allows "
                  "only one init; keep the first client, or launch with upmi start");
  }
  if (last.condition == Claim::Condition::broken) {
    throw Failure(UPMI_ESTATE, "an earlier client left the PMI connection in mid-request");
  }
}

}  // namespace

Claim::Claim(upmi_deadline deadline) {
  const auto inherited = inherited_socket();
  struct stat identity {};
  if (inherited) check(fstat(*inherited, &identity), "examine PMI_FD");

  const std::lock_guard lock(last.mutex);
  if (last.process != 0 && last.socket == identity.st_ino) {
    refuse_if_unusable();
    condition_ = last.condition;
  }
  if (last.held) {
    throw Failure(UPMI_ESTATE, "another client holds the PMI connection; destroy that one first");
  }
  if (inherited) {
    keep_from_children(*inherited);
  } else {
    connected_ = connect_to(environment_variable("PMI_PORT").value_or(""), deadline);
  }
  socket_ = inherited.value_or(connected_.get());
  last.held = true;
  last.process = getpid();
  last.socket = identity.st_ino;
  last.condition = condition_;
}

Claim::~Claim() {
  const std::lock_guard lock(last.mutex);
  last.held = false;
  last.condition = condition_;
}

}  // namespace upmi::plugins::simple
