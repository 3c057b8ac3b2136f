// Simulated time, a real engine on each host, and the links between them.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>

#include "libupmi/base/text.hpp"
#include "server/engine/engine.hpp"
#include "t/sim/memory_platform.hpp"
#include "t/sim/random.hpp"

namespace upmi::sim {

using engine::Time;
using namespace std::chrono_literals;

// More than any news needs to cross the tree and back four times, and less than any of the engine's
// timers.
constexpr Duration at_once = 150ms;
// A rank that has left may be given this long to exit.
constexpr Duration time_to_exit = 250ms;

struct Violation : std::runtime_error {
  using runtime_error::runtime_error;
};

template <class... Pieces>
void expect(bool holds, const Pieces&... complaint) {
  if (!holds) throw Violation(concat(complaint...));
}

inline std::string name_of_host(int host) { return concat("host", host); }

// A simulator adds the ranks, and obeys the actions that are about them.
class Tree {
 public:
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;
  virtual ~Tree() = default;

 protected:
  struct Host {
    int number = 0;
    std::unique_ptr<engine::Engine> engine;
    std::optional<Time> alarm;
    Time up_busy_until{};  // The link to its parent keeps each direction in order.
    Time down_busy_until{};
    Time held_up_until{};
    std::deque<std::function<void()>> backlog;  // What has come while it was held up.
    bool starting = true;
    bool cut_off = false;
    bool finished = false;
  };

  using Event = std::function<void()>;

  Tree(std::uint64_t seed, bool traced) : random_(seed), traced_(traced) {}

  // A message takes up to `link_delay` to cross a link.
  void add_hosts(const Job& job, engine::TreeShape shape, Duration link_delay,
                 bool samples_stacks = false);
  Verdict play();

  // These throw a Violation.
  virtual void obey(Host& host, engine::Action action) = 0;
  virtual void noticed(std::string_view /*text*/) {}
  virtual void check_progress(Time next) = 0;  // Before the clock moves on to `next`.
  virtual void check_verdict(const Verdict& verdict) = 0;

  void after(Duration delay, Event event) { events_.emplace(now_ + delay, std::move(event)); }
  // For an event that speaks to the host's engine.
  void tell(Host& host, Duration delay, Event event);
  // The host's event loop stops, as on a hung file system. Its ranks run on.
  void hold_up(Host& host, Duration time);
  // Whatever is on the link to its parent is lost, and the two ends find out at different times.
  void cut(Host& child, Duration time_to_notice);

  template <class... Pieces>
  void trace(const Pieces&... pieces) const {
    if (traced_) print(concat(pieces...));
  }

  Random random_;
  Time now_{};
  std::deque<Host> hosts_;

 private:
  void deliver(Host& host, const Event& event);
  void drain(Host& host);
  void conclude(Host& root, const Verdict& verdict);
  Duration crossing(Time& busy_until);
  void send_up(Host& from, const engine::Up& message);
  void send_down(Host& to, const engine::Down& message);
  void print(const std::string& text) const;

  bool traced_;
  engine::TreeShape shape_;
  Duration link_delay_{};
  std::multimap<Time, Event> events_;
  MemoryPlatform platform_;
  std::optional<Verdict> verdict_;
};

}  // namespace upmi::sim
