// What logins cost the host that makes them, for the table of very large launches.
#pragma once

#include <algorithm>
#include <vector>

#include "libupmi/base/duration.hpp"

namespace upmi::sim {

// All are zero in a seeded launch, whose logins have random delays instead.
struct LoginCosts {
  Duration wait{};         // For the other host, which takes no CPU here.
  Duration client_cpu{};   // Of ssh, on any free core.
  Duration opening_cpu{};  // Of the one loop that starts the logins.
  Duration line_cpu{};     // Of the root's loop, for each line that it reads.
  int cores = 1;
};

// The loop and the cores of one host, as queues of work.
class LoginCpus {
 public:
  // Returns how long it is until the loop has done that work.
  Duration run_in_loop(Duration now, Duration work) {
    loop_free_ = std::max(loop_free_, now) + work;
    return loop_free_ - now;
  }

  // Returns how long a login that is opened now takes to get through.
  Duration log_in(Duration now, const LoginCosts& costs) {
    const Duration started = now + run_in_loop(now, costs.opening_cpu);
    cores_free_.resize(costs.cores);
    Duration& core_free = *std::ranges::min_element(cores_free_);
    core_free = std::max(core_free, started) + costs.client_cpu;
    return core_free + costs.wait - now;
  }

 private:
  Duration loop_free_{};
  std::vector<Duration> cores_free_;
};

}  // namespace upmi::sim
