#include "server/broker/protocol.hpp"

#include "server/job/codec.hpp"

namespace upmi::broker {

std::string encode_plan(const Plan& plan) { return encode(plan); }

std::optional<Plan> decode_plan(std::string_view bytes, int hosts) {
  std::optional<Plan> plan = decode<Plan>(bytes);
  if (plan && !plan->job.placement.is_valid(hosts)) plan.reset();
  return plan;
}

std::string encode_upward(const Upward& message) { return encode(message); }
std::string encode_downward(const Downward& message) { return encode(message); }
std::optional<Upward> decode_upward(std::string_view bytes) { return decode<Upward>(bytes); }
std::optional<Downward> decode_downward(std::string_view bytes) { return decode<Downward>(bytes); }

}  // namespace upmi::broker
