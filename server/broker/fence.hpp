// Keeps a restart back until the ranks of lost hosts are certain to be dead. Two processes of one
// rank could otherwise write the same checkpoint.
//
// The root cannot ask such a host. But a broker that hears nothing of its parent for --host-timeout
// kills its ranks, and its front does so if the broker is held up (launch/watchdog.hpp). So each
// host is *fenced* until that must have happened, or until it says through its login that it has.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "server/broker/links.hpp"
#include "server/broker/protocol.hpp"
#include "server/engine/tree_shape.hpp"

namespace upmi::broker {

// How long ranks may live once their broker has noticed that its parent is lost.
inline Duration time_to_kill(const Rules& rules) { return rules.grace + std::chrono::seconds{2}; }

// Hosts are known by their names. The fence has no clock and does no I/O.
class Fence {
 public:
  // `hosts[N]` has broker N + 1 of the tree in which `lost` was lost.
  void add(const LostBroker& lost, const TreeOptions& options, std::span<const Host> hosts,
           const Rules& rules, Duration now) {
    if (!lost.time_to_notice) return;
    constexpr std::chrono::seconds time_to_die{1};
    const Duration end = now + *lost.time_to_notice + time_to_kill(rules) + time_to_die;
    // A broker further down may have heard its own parent until that parent was killed.
    const Duration for_each_level = longest_silence(options) + time_to_kill(rules);
    const engine::TreeShape tree{static_cast<int>(hosts.size()) + 1, options.fanout};
    tree.walk(lost.broker, [&](int broker) {
      const int levels = tree.depth_of(broker) - tree.depth_of(lost.broker);
      ends_.emplace(hosts[broker - 1].name, end + levels * for_each_level);
    });
  }

  // That host has said that its ranks are dead. This may come before add().
  void lift(const std::string& host) { lifted_.insert(host); }

  std::vector<std::string> fenced_hosts(Duration now) const {
    std::vector<std::string> hosts;
    for (const auto& [host, end] : ends_) {
      if (end > now && !lifted_.contains(host)) hosts.push_back(host);
    }
    return hosts;
  }

  // The time from which no host is fenced.
  Duration end() const {
    Duration last{};
    for (const auto& [host, end] : ends_) {
      if (!lifted_.contains(host)) last = std::max(last, end);
    }
    return last;
  }

 private:
  std::map<std::string, Duration> ends_;
  std::set<std::string> lifted_;
};

}  // namespace upmi::broker
