// This process's place in one tree, from the wire-up until the links are closed.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "server/broker/broker.hpp"
#include "server/broker/inquiry_relay.hpp"
#include "server/broker/wire_up.hpp"
#include "server/io/loop.hpp"
#include "server/net/ports.hpp"

namespace upmi::broker {

// Owns the transport, the wire-up, and then the Broker and the InquiryRelay. A Leader or a Follower
// owns it, and makes a new one for each tree. It is used only on the loop's thread.
//
// Until the tree is up, every failure is an exception out of the loop, as in WireUp.
class TreeMember {
 public:
  struct Hooks {
    Broker::MakeRun make_run;
    // As in WireUp.
    std::function<void(const std::vector<Machine>&)> all_reported;
    std::function<void()> tree_up;
    // Once the links exist, and before any plan can come over them.
    std::function<void()> reporting_in = [] {};
    InquiryRelay::FindService find_service = [] { return nullptr; };
  };

  TreeMember(io::Loop& loop, Hooks hooks);

  WireUp& wire_up() { return wire_up_; }
  bool is_up() const { return broker_.has_value(); }
  Broker& broker() { return broker_.value(); }
  InquiryRelay& inquiries() { return inquiries_.value(); }

  // If this broker keeps the port for the job's rendezvous: exchanges it for an unused one.
  std::optional<int> renew_port();

 private:
  void answer_survey(const TreePosition& position, Machine& machine);
  void come_up();

  io::Loop& loop_;
  Hooks hooks_;
  net::BoundPort kept_port_;
  std::unique_ptr<Transport> transport_;
  WireUp wire_up_;
  std::optional<Broker> broker_;
  std::optional<InquiryRelay> inquiries_;
};

}  // namespace upmi::broker
