// Time, for code that has to run under the simulator as well as on the real loop.
#pragma once

#include <functional>
#include <memory>

#include "libupmi/base/duration.hpp"

namespace upmi::io {

// Fires once for each start(). A second start() replaces the first.
class Alarm {
 public:
  virtual ~Alarm() = default;
  virtual void start(Duration delay) = 0;
  virtual void stop() = 0;
};

class Clock {
 public:
  virtual ~Clock() = default;
  virtual std::unique_ptr<Alarm> make_alarm(std::function<void()> on_expiry) = 0;
};

}  // namespace upmi::io
