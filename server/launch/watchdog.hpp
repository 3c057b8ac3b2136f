// Lets a broker's front kill the ranks when the supervisor can no longer do so itself.
//
// A launcher that has lost a host restarts that host's ranks elsewhere once a known time has
// passed. By then the old ranks must be dead, even if their supervisor is stopped or held up.
#pragma once

#include <optional>

#include "server/io/pipe.hpp"
#include "server/job/spec.hpp"

namespace upmi::launch {

// Make it before the fork. The supervisor and the front then each use their own copy.
class Watchdog {
 public:
  // --- In the supervisor

  // The front is to act unless another call comes within `lease`.
  void renew(Duration lease) const;
  void disarm() const { renew({}); }

  // --- In the front, which polls descriptor() for up to poll_timeout() milliseconds

  int descriptor() const { return pipe_.reader.get(); }
  int poll_timeout() const;
  void read_renewals();
  // Call when that poll has timed out. Returns true once, when the lease has run out. Time is
  // counted in these calls, so suspending the whole job lets no lease run out.
  bool tick();

 private:
  io::Pipe pipe_ = open_pipe();
  std::optional<Duration> left_;

  static io::Pipe open_pipe();
};

}  // namespace upmi::launch
