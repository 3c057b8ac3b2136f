// How `upmi jobs` and `upmi where` reach the root of a running job.
//
// The root listens on an abstract socket, which leaves no file behind however the job ends. So does
// every other broker, which relays each question to the root. Each side of a socket asks the kernel
// who the other is. The listener speaks first: its version, and then the Answer with the listing.
// The asker may then send one View, and gets one more Answer.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "libupmi/base/duration.hpp"
#include "libupmi/base/system.hpp"
#include "server/job/whereabouts.hpp"

namespace upmi::launch {

struct JobAddress {
  uid_t owner = 0;
  int launcher = 0;  // The pid of the listener's front.
  std::string name;
  bool is_relay = false;  // The listener is not the root.

  std::pair<sockaddr_un, socklen_t> socket_address() const;
};

// Those of all users, in this network namespace, with the roots first. Anybody can claim any
// address. Throws SystemError.
std::vector<JobAddress> list_job_addresses();

std::optional<ucred> peer_of(int socket);

// A job may outlive an upgrade, so this comes before anything that could change.
constexpr std::string_view inquiry_version = UPMI_RELEASE "/2";

struct JobListing {
  int size = 0;
  int hosts = 0;
  Duration age{};
  std::vector<std::string> command;
  bool is_carried = false;  // Its brokers are the ranks of another job of upmi's.
};

// Why the root does not say where the ranks are.
enum class Refusal : std::uint8_t {
  not_running,  // The job is ending or restarting.
  busy,         // Too many questions are under way.
  last = busy,
};

using Question = std::optional<View>;  // Without a view, it asks for the listing.
using Answer = std::variant<Refusal, JobListing, Whereabouts>;

}  // namespace upmi::launch
