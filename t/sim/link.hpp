// A message on its way between two simulated hosts, in the brokers' own encoding.
#pragma once

#include <string_view>
#include <type_traits>

#include "server/engine/messages.hpp"
#include "server/job/codec.hpp"

namespace upmi::sim {

constexpr std::string_view up_names[] = {
    "Waiting",       "Arrived",     "Departure", "Fault",     "Signalled",    "Request", "Answer",
    "Absent",        "Headcount",   "Launched",  "AllExited", "Frozen",       "Summary", "Remark",
    "QueryReceived", "StackReport", "Idle",      "Casualty",  "OutputChecked"};
constexpr std::string_view down_names[] = {
    "Opened",   "Release", "Departure", "Answer", "Fetch",      "Launch",   "Disown",     "Forget",
    "RollCall", "Census",  "Forward",   "Order",  "StackQuery", "Casualty", "CheckOutput"};
static_assert(std::size(up_names) == std::variant_size_v<engine::Up>);
static_assert(std::size(down_names) == std::variant_size_v<engine::Down>);

template <class Message>
class Parcel {
 public:
  explicit Parcel(const Message& message) : kind_(message.index()), bytes_(encode(message)) {}

  std::string_view name() const {
    return std::is_same_v<Message, engine::Up> ? up_names[kind_] : down_names[kind_];
  }
  std::size_t size() const { return bytes_.size(); }
  Message open() const { return decode<Message>(bytes_).value(); }

 private:
  std::size_t kind_;
  std::string bytes_;
};

}  // namespace upmi::sim
