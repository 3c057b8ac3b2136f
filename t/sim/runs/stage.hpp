// What all processes of one simulated launch share, and a process's place in one tree.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "server/broker/broker.hpp"
#include "server/broker/wire_up.hpp"
#include "t/sim/boot/network.hpp"
#include "t/sim/runs/oracle.hpp"

namespace upmi::sim {

struct Stage {
  Stage(std::uint64_t seed, bool traced) : timeline(seed, traced) {}

  Timeline timeline;
  const RestartScenario scenario{timeline.random};
  Network network{timeline, scenario.latency};
  RestartOracle oracle{scenario, timeline};
  std::map<std::string, int> islands;  // By host, as in Station. The launcher is on island 0.
};

// Stands for broker::TreeMember. Its owner keeps it until the launch is over, since the timeline
// and other stations point into it. After close() it gets no more turns.
class Member final : public Process {
 public:
  Member(Stage& stage, Process& owner, const std::string& host, broker::Broker::MakeRun make_run,
         Action reporting_in)
      : Process(stage.timeline),
        station(stage.network, *this),
        wire_up(*this, station, {host},
                {.all_reported = [](const std::vector<Machine>&) {},
                 .tree_up = [this,
                             make = std::move(make_run)] { broker.emplace(wire_up.links(), make); },
                 .survey = [hook = std::move(reporting_in)](const auto&, auto&) { hook(); }}),
        owner_(owner) {
    station.island = stage.islands[host];
  }

  void turn(const Action& action) override {
    if (is_closed_) return;
    // The owner may be held up, and close this member before it gets to the action.
    owner_.turn([this, action] {
      if (!is_closed_) action();
    });
  }

  void close() {
    if (!std::exchange(is_closed_, true)) station.close();
  }

  Station station;
  broker::WireUp wire_up;
  std::optional<broker::Broker> broker;  // Once the tree is up.

 private:
  Process& owner_;
  bool is_closed_ = false;
};

}  // namespace upmi::sim
