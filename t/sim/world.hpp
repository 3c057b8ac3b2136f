// Plays a scenario: a real engine on each host, and simulated ranks, links and time around them.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "server/engine/engine.hpp"
#include "t/sim/client.hpp"
#include "t/sim/memory_platform.hpp"

namespace upmi::sim {

class World {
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

  struct Host {
    int number = 0;
    std::unique_ptr<engine::Engine> engine;
    std::vector<Rank*> ranks;
    std::size_t started = 0;
    bool starting = true;
    std::deque<Input> input;
    std::optional<Time> alarm;
    Time up_busy_until{};  // The link to its parent keeps each direction in order.
    Time down_busy_until{};
    bool cut_off = false;
    bool finished = false;
  };

  using Event = std::function<void()>;

  // world.cpp: time, hosts and links.
  void after(Duration delay, Event event) { events_.emplace(now_ + delay, std::move(event)); }
  void tell(Host& host, Duration delay, Event event);
  void drain(Host& host);
  void obey(Host& host, engine::Action action);
  void start_next(Host& host);
  void read(Host& host, std::size_t count);
  void inspect(Host& host);
  void kill(Host& host, const std::vector<engine::ProcessId>& spared);
  Duration crossing(Time& busy_until);
  void send_up(Host& from, const engine::Up& message);
  void send_down(Host& to, const engine::Down& message);
  void strike(const Outage& outage);
  void cut(Host& child, Duration time_to_notice);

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

  template <class... Pieces>
  void trace(const Pieces&... pieces) const {
    if (traced_) print(concat(pieces...));
  }
  void print(const std::string& text) const;

  Random random_;
  bool traced_;
  const Scenario scenario_;
  Time now_{};
  std::multimap<Time, Event> events_;
  Oracle oracle_;
  MemoryPlatform platform_;
  std::deque<Rank> ranks_;
  std::deque<Host> hosts_;
  std::optional<Verdict> verdict_;
};

}  // namespace upmi::sim
