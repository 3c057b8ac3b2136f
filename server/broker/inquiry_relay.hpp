// Carries the questions of `upmi jobs` and `upmi where` from any broker to the root, and the
// answers back. They belong to no run, so a job can be asked between its attempts too, unless a
// new tree has been linked.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "server/broker/broker.hpp"
#include "server/broker/protocol.hpp"
#include "server/launch/inquiry_service.hpp"

namespace upmi::broker {

// Owns this broker's desk, unless the broker is the root. It remembers no question: each message
// names the broker and the visitor that asked, and the asker gives up if no answer comes. The
// TreeMember owns the relay, and the Broker calls it, on the loop's thread.
class InquiryRelay {
 public:
  // Only the root has a service, and only while its job lasts. Otherwise this returns null.
  using FindService = std::function<launch::InquiryService*()>;

  // `broker` must outlive the relay.
  InquiryRelay(io::Loop& loop, Broker& broker, FindService find_service);

  // For a broker that is not the root. Only the first call counts.
  void open_desk(const std::string& job_name);
  void receive(std::string_view bytes);

 private:
  void pass_up(RelayedQuestion question);
  void pass_down(RelayedAnswer answer);

  io::Loop& loop_;
  Broker& broker_;
  FindService find_service_;
  std::optional<launch::InquiryDesk> desk_;
};

}  // namespace upmi::broker
