// Keeps a restart back until the ranks of lost hosts are certain to be dead. Two processes of one
// rank could otherwise write the same checkpoint.
//
// The root cannot ask such a host. But a broker that hears nothing of its parent for --host-timeout
// kills its ranks, and its front does so if the broker is held up (launch/watchdog.hpp). So each
// host is *fenced* until that must have happened, or until it says through its login that it has.
//
// The Fence is the root's half of that promise, and the Lease is the half of every other broker.
#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <optional>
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

// Works out when a broker's front is to kill that broker and its ranks. That time comes
// before the end of the fence that the root would set if the broker fell silent now.
//
// A lease runs from before the broker reports in to a tree, and also between runs. A broker that is
// held up there could otherwise wake after its fence has ended, and obey an old order to start
// ranks. Make a new Lease for each tree. It has no clock and does no I/O.
class Lease {
 public:
  // Call at least once in each of the links' heartbeats, and when a run begins or ends. `run` is
  // null between runs. Returns the time that is left, zero if there is no limit, or nullopt if the
  // last answer stands.
  std::optional<Duration> renew(const Links& links, const JobSpec* run, Duration now) {
    const std::optional<Duration> silence = links.silence_of(links.position().parent());
    const bool needs_limit = run != nullptr ? run->recovery.max_restarts > 0 : silence.has_value();
    if (!needs_limit) {
      *this = {};
      return Duration{};
    }
    if (!silence) return std::nullopt;

    note_delay(now, *silence <= links.heartbeat());
    due_ = now + links.heartbeat();
    Duration time_to_notice = links.position().options.host_timeout - *silence;
    for (const Duration delay : delays_) time_to_notice -= delay;
    // The whole job may have been suspended, which only the front can tell.
    if (time_to_notice <= Duration{}) return std::nullopt;
    return time_to_notice + time_to_kill(run != nullptr ? run->rules : Rules{});
  }

 private:
  // The links do not count time in which the loop was held up, but the parent does. And the signs
  // of life that a loop reads on waking may be as old as the hold-up. So a delay counts until the
  // parent has been heard some heartbeats later.
  void note_delay(Duration now, bool hears_parent) {
    constexpr std::size_t heartbeats_to_recover = 3;
    if (!due_ || now < *due_) return;
    delays_.push_back(now - *due_);
    while (hears_parent && delays_.size() > heartbeats_to_recover) delays_.pop_front();
  }

  std::optional<Duration> due_;  // The latest time for the next call.
  std::deque<Duration> delays_;  // By how much the last calls came late.
};

}  // namespace upmi::broker
