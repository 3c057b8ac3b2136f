// Simulated time, and the processes that live in it.
#pragma once

#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>
#include <memory>

#include "libupmi/base/text.hpp"
#include "server/io/clock.hpp"
#include "t/sim/random.hpp"

namespace upmi::sim {

using Action = std::function<void()>;

class Timeline {
 public:
  Timeline(std::uint64_t seed, bool traced) : random(seed), traced_(traced) {}

  Duration now() const { return now_; }
  void after(Duration delay, Action action) { due_.emplace(now_ + delay, std::move(action)); }

  // Runs the next action. Those that are due together run in the order in which they were added.
  bool step() {
    if (due_.empty()) return false;
    const auto next = due_.extract(due_.begin());
    now_ = next.key();
    next.mapped()();
    return true;
  }

  template <class... Parts>
  void trace(const Parts&... parts) const {
    if (traced_) std::puts(concat(format_duration(now_), '\t', parts...).c_str());
  }

  Random random;

 private:
  bool traced_;
  Duration now_{};
  std::multimap<Duration, Action> due_;
};

// One direction of a connection or a login. It is slow and uneven, but keeps its order.
class Lane {
 public:
  // Each item takes up to `latency`, and comes at least `gap` after the one before.
  explicit Lane(Duration latency, Duration gap = {}) : latency_(latency), gap_(gap) {}

  void carry(Timeline& timeline, Action arrival) {
    last_ = std::max(last_, timeline.now() + timeline.random.up_to(latency_)) + gap_;
    timeline.after(last_ - timeline.now(), std::move(arrival));
  }

 private:
  Duration latency_;
  Duration gap_;
  Duration last_{};
};

// Stands for a process and its loop.
class Process : public io::Clock {
 public:
  explicit Process(Timeline& timeline) : timeline_(timeline) {}

  // Runs `action` as one turn of the loop, unless the process has exited.
  virtual void turn(const Action& action) = 0;

  void turn_after(Duration delay, Action action) {
    timeline_.after(delay, [this, action = std::move(action)] { turn(action); });
  }

  std::unique_ptr<io::Alarm> make_alarm(Action on_expiry) override {
    return std::make_unique<TimelineAlarm>(*this, std::move(on_expiry));
  }

 private:
  // It lives as long as the timeline runs, so a stale expiry can still ask whether it counts.
  class TimelineAlarm final : public io::Alarm {
   public:
    TimelineAlarm(Process& owner, Action on_expiry)
        : owner_(owner), on_expiry_(std::move(on_expiry)) {}

    void start(Duration delay) override {
      owner_.turn_after(delay, [this, setting = ++setting_] {
        if (setting == setting_) on_expiry_();
      });
    }
    void stop() override { ++setting_; }

   private:
    Process& owner_;
    Action on_expiry_;
    int setting_ = 0;
  };

  Timeline& timeline_;
};

}  // namespace upmi::sim
