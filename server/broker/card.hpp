// What a broker tells its neighbours at bootstrap. It holds no secret.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace upmi::broker {

// Brokers work only with their own release. The last part counts changes within one.
constexpr std::string_view protocol_version = UPMI_RELEASE "/8";

struct Card {
  std::string host;
  std::vector<std::string> endpoints;  // The likeliest first. None if the broker has no children.
  std::string public_key;
  std::string network;    // Its network_id().
  bool is_local = false;  // The endpoints can be reached only within that network.
};

}  // namespace upmi::broker
