#include "plugins/torchrun/worker.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <string_view>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::plugins::torchrun {
namespace {

std::string_view required_variable(const char* name) {
  if (const auto value = environment_variable(name)) return *value;
  throw Failure(UPMI_ENOMETHOD, name, " is not set");
}

int required_number(const char* name, int lowest, int highest) {
  const std::string_view text = required_variable(name);
  const auto number = parse_number<int>(text);
  if (number && *number >= lowest && *number <= highest) return *number;
  throw Failure(UPMI_ENOMETHOD, name, " is ", quote(text), ", not a number from ", lowest, " to ",
                highest);
}

// Names are not resolved: many hosts take their own name for loopback, while others reach them by
// it.
bool is_loopback(const std::string& host) {
  in_addr ipv4{};
  if (inet_pton(AF_INET, host.c_str(), &ipv4) == 1) return host.starts_with("127.");
  return host == "localhost" || host == "::1";
}

}  // namespace

Worker Worker::from_environment() {
  const int size = required_number("WORLD_SIZE", 1, 1 << 24);
  Worker worker{
      .rank = required_number("RANK", 0, size - 1),
      .size = size,
      .run_id = printable(environment_variable("TORCHELASTIC_RUN_ID").value_or("none"), 200),
      .master_address = std::string(required_variable("MASTER_ADDR")),
      .master_port = required_number("MASTER_PORT", 1, 65535),
      .agent_has_store = environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True"};
  // On several hosts, rank 0 may know its own host as localhost.
  const auto local_size = environment_number("LOCAL_WORLD_SIZE");
  worker.is_on_loopback = local_size ? *local_size == size : is_loopback(worker.master_address);
  return worker;
}

}  // namespace upmi::plugins::torchrun
