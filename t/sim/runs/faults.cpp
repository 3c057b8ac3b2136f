#include "t/sim/runs/faults.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace upmi::sim {

Faults::Faults(Stage& stage, SshLogins& logins, Action signal_launcher)
    : stage_(stage), logins_(logins), signal_launcher_(std::move(signal_launcher)) {}

void Faults::take_step() {
  for (const Strike& strike : stage_.scenario.strikes) {
    if (strike.step == step_)
      stage_.timeline.after(strike.delay, [this, &strike] { deal(strike); });
  }
  ++step_;
}

void Faults::deal(const Strike& strike) {
  Timeline& timeline = stage_.timeline;
  const std::string& host = stage_.scenario.hosts.at(strike.host).host.name;
  if (strike.blow != Blow::signal) stage_.oracle.harmed(host);
  switch (strike.blow) {
    case Blow::signal:
      return signal_launcher_();
    case Blow::crash:
      cut_off(host, ++last_island_);
      [[fallthrough]];
    case Blow::kill:
      timeline.trace("FAULT: the broker on ", host, " is killed");
      for (RemoteBroker* broker : logins_.brokers_on(host)) broker->kill();
      return;
    case Blow::cut_off:
      return cut_off(host, ++last_island_);
    case Blow::cut_off_subtree:
      for (const std::string& each : subtree_of(host)) {
        // The worst moment is just before the news of the first cut would have come.
        const Duration limit = stage_.scenario.options.host_timeout;
        const Duration lead = timeline.random.up_to(timeline.random.among({limit / 4, limit}));
        const Duration delay = each == host ? Duration{} : limit - lead;
        timeline.after(delay, [this, each] { cut_off(each, ++last_island_); });
      }
      return;
    case Blow::cut_off_rack:
      return cut_off_rack(host);
    case Blow::hold_up:
    case Blow::stop:
      timeline.trace("FAULT: ", host, strike.blow == Blow::stop ? " is stopped" : " is held up");
      if (strike.blow == Blow::stop) excuse_subtree_on_waking(host, strike.length);
      for (RemoteBroker* broker : logins_.brokers_on(host)) {
        broker->hold_up(strike.length, strike.blow == Blow::hold_up);
      }
      return;
  }
}

// A broker gives up a parent that is silent. If that parent wakes before the launcher has given it
// up too, it can only report the loss of its child.
void Faults::excuse_subtree_on_waking(const std::string& host, Duration length) {
  using namespace std::chrono_literals;
  if (length < std::min<Duration>(stage_.scenario.options.host_timeout, 10s) - 1s) return;
  stage_.timeline.after(length, [this, host] {
    if (logins_.brokers_on(host).empty()) return;
    for (const std::string& each : subtree_of(host)) stage_.oracle.wronged(each);
  });
}

void Faults::cut_off(const std::string& host, int island) {
  stage_.timeline.trace("FAULT: ", host, " is cut off, on island ", island);
  stage_.oracle.harmed(host);
  stage_.islands[host] = island;
  for (RemoteBroker* broker : logins_.brokers_on(host)) broker->cut_off(island);
}

// No cut ever heals, since the network does not send again what it has lost.
void Faults::cut_off_rack(const std::string& host) {
  const int island = stage_.islands[host];
  ++last_island_;
  for (const std::string& each : subtree_of(host)) {
    if (stage_.islands[each] == island) cut_off(each, last_island_);
  }
}

std::vector<std::string> Faults::subtree_of(const std::string& host) const {
  const std::vector<Host>& hosts = logins_.hosts();
  const auto found = std::ranges::find(hosts, host, &Host::name);
  if (found == hosts.end()) return {host};
  const engine::TreeShape tree{static_cast<int>(hosts.size()) + 1, stage_.scenario.options.fanout};
  std::vector<std::string> names;
  tree.walk(static_cast<int>(found - hosts.begin()) + 1,
            [&](int broker) { names.push_back(hosts[broker - 1].name); });
  return names;
}

}  // namespace upmi::sim
