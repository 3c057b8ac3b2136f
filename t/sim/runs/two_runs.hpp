// One launch with two runs. A rank fails in the first, and the second is placed on other hosts.
// Every host has a real WireUp, real Links and a real Broker, on the network of boot-sim.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "server/broker/wire_up.hpp"
#include "t/sim/boot/network.hpp"
#include "t/sim/runs/host_run.hpp"

namespace upmi::sim {

// What befalls one leaf, at some moment of either run. That leaf has no rank in the second.
enum class LeafFate : std::uint8_t { unharmed, killed, held_up };

class TwoRuns {
 public:
  TwoRuns(std::uint64_t seed, bool traced);

  // Returns the fate that a run had to deal with. Throws if the oracle objects.
  LeafFate play();

 private:
  // Does what broker::BrokerProcess does in the real process.
  struct Host final : Process {
    Host(TwoRuns& owner, int self);
    void turn(const Action& action) override;
    broker::LinkUser* make_run(std::string_view plan);
    void exit();

    TwoRuns& launch;
    int number;
    Station station;
    broker::WireUp wire_up;
    std::optional<broker::Broker> broker;
    std::unique_ptr<HostRun> run;
    std::size_t runs_made = 0;
    bool running = true;
    std::optional<std::vector<Action>> held_up_turns;  // Set while its loop is stopped.
  };

  void lead(broker::Broker& root);
  broker::Plan plan_run(std::size_t run);
  void strike(Host& leaf);
  void beat_until(Host& leaf, Duration waking);
  void check_first_verdict() const;
  void check_end() const;

  Timeline timeline_;
  Network network_;
  engine::TreeShape tree_;
  LeafFate fate_;
  int victim_;
  int culprit_host_;
  std::deque<Host> hosts_;
  std::array<HostRun::Stage, 2> stages_;
  int second_size_ = 0;
};

}  // namespace upmi::sim
