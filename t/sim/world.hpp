// Plays a scenario of PMI ranks, with simulated supervisors.
#pragma once

#include <deque>

#include "t/sim/client.hpp"
#include "t/sim/tree.hpp"

namespace upmi::sim {

class World final : Tree {
 public:
  World(std::uint64_t seed, bool traced);

  // Throws a Violation.
  Verdict run();

 private:
  struct Rank {
    int number = 0;
    int host = 0;
    engine::ProcessId id = 0;
    Client client;
    const Script* script = nullptr;
    std::size_t next_step = 0;
    const Step* unanswered = nullptr;
    std::string unsent;  // The rest of a request.
    bool alive = false;
    bool closed = false;
    bool reaped = false;
    bool diverted = false;  // From its script.
  };

  // What a host has yet to read from its ranks, oldest first, as epoll would report it.
  struct Input {
    engine::ProcessId id = 0;
    std::string bytes;  // Empty: the end of the stream.
  };

  struct Local {
    std::vector<Rank*> ranks;
    std::size_t started = 0;
    std::deque<Input> input;
  };

  // world.cpp: the supervisors.
  Local& local(const Host& host) { return locals_[host.number]; }
  void obey(Host& host, engine::Action action) override;
  void check_progress(Time next) override { oracle_.check_progress(next); }
  void check_verdict(const Verdict& verdict) override { oracle_.check_verdict(verdict); }
  void start_next(Host& host);
  void read(Host& host, std::size_t count);
  void inspect(Host& host);
  void kill(Host& host, const std::vector<engine::ProcessId>& spared);
  void terminate(Host& host, const engine::Terminate& order);
  void sample(Host& host, const engine::SampleStacks& order);
  void strike(const Outage& outage);

  // world_ranks.cpp.
  void start(Rank& rank);
  void later(Rank& rank, Duration delay, Event event);
  void take_step(Rank& rank);
  void write(Rank& rank, const Step& step);
  void answer(Rank& rank, const engine::Reply& reply);
  void divert(Rank& rank, const Script& script, std::optional<int> lost_peer);
  void queue_input(Rank& rank, std::string bytes);
  void close(Rank& rank, bool noticed = true);
  void die(Rank& rank, const Exit& exit);

  Duration a_moment() { return random_.up_to(scenario_.rank_delay) + 1us; }

  const Scenario scenario_;
  Oracle oracle_;
  std::deque<Rank> ranks_;
  std::vector<Local> locals_;  // By host.
};

}  // namespace upmi::sim
