// What a broker tells its neighbours at bootstrap. It holds no secret.
#pragma once

#include <string>
#include <string_view>
#include <tuple>

namespace upmi::broker {

// Brokers work only with their own release. The last part counts changes within one.
constexpr std::string_view protocol_version = UPMI_RELEASE "/2";

struct Card {
  std::string host;
  std::string endpoint;
  std::string public_key;
  std::string network;  // Set if the endpoint can be reached only within that network_id().

  auto fields() { return std::tie(host, endpoint, public_key, network); }
};

}  // namespace upmi::broker
