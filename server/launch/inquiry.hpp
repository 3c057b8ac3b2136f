// How `upmi jobs` and `upmi where` reach the root of a running job.
//
// The root listens on an abstract socket, which leaves no file behind however the job ends. Each
// side asks the kernel who the other is. The root speaks first.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include <optional>
#include <string>
#include <vector>

#include "libupmi/base/duration.hpp"
#include "libupmi/base/system.hpp"
#include "server/job/whereabouts.hpp"

namespace upmi::launch {

struct JobAddress {
  uid_t owner = 0;
  int launcher = 0;  // The front's pid.
  std::string name;

  std::pair<sockaddr_un, socklen_t> socket_address() const;
};

// Those of all users, in this network namespace. Anybody can claim any address. Throws SystemError.
std::vector<JobAddress> list_job_addresses();

std::optional<ucred> peer_of(int socket);

// A job may outlive an upgrade, so this comes before anything that could change.
constexpr std::string_view inquiry_version = UPMI_RELEASE "/1";

struct JobListing {
  int size = 0;
  int hosts = 0;
  Duration age{};
  std::vector<std::string> command;
  bool carries_brokers = false;  // Its ranks run a job of their own, which is the one to ask.
};

// After the version and the listing, the asker may send a View. It gets this.
using WhereAnswer = std::optional<Whereabouts>;  // Nothing if the job is ending or restarting.

}  // namespace upmi::launch
