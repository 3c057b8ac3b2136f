// Finds a job in which every rank waits, and nobody is left to end any of those waits.
//
// No one departure dooms a lookup, since any rank could publish the name. Nor does one doom two
// barriers that each lack a rank which is in the other. So while such a wait is open, the judge
// takes a census now and then. Hosts answer at different times, and one census could miss a rank
// that is released meanwhile. Two in a row with no step between them cannot.
#pragma once

#include <algorithm>
#include <optional>

#include "server/engine/actions.hpp"

namespace upmi::engine {

class Standstill {
 public:
  explicit Standstill(Outbox& outbox) : outbox_(outbox) {}

  // Whether a wait of that kind is open. `crossed` is as in Census.
  void set_possible(bool possible, bool crossed) {
    if (std::exchange(crossed_, crossed) != crossed) still_at_.reset();
    possible |= crossed;
    if (!possible) {
      due_ = never;
      still_at_.reset();
    } else if (!possible_) {
      pause_ = shortest_pause;
      due_ = outbox_.now + pause_;
    }
    possible_ = possible;
  }

  void advance() {
    if (outbox_.now < due_) return;
    due_ = never;
    outbox_.down.emplace_back(Census{++serial_, crossed_});
  }
  Time deadline() const { return due_; }

  // `timers_run`: a timeout or a spawn will release somebody, whatever the ranks do.
  std::optional<Cause> hear(Headcount count, bool timers_run) {
    if (!possible_ || count.serial != serial_) return std::nullopt;
    const bool still = !count.anyone_at_work && !timers_run && count.stuck;
    if (still && still_at_ == count.steps) return std::move(count.stuck);
    still_at_ = still ? std::optional(count.steps) : std::nullopt;
    pause_ = still ? shortest_pause : std::min(2 * pause_, longest_pause);
    due_ = outbox_.now + pause_;
    return std::nullopt;
  }

 private:
  static constexpr Duration shortest_pause = std::chrono::milliseconds{200};
  static constexpr Duration longest_pause = std::chrono::seconds{1};

  Outbox& outbox_;
  bool possible_ = false;
  bool crossed_ = false;
  Time due_ = never;
  Duration pause_{};
  std::uint32_t serial_ = 0;
  std::optional<std::uint64_t> still_at_;  // The count of steps, if nobody was at work last time.
};

}  // namespace upmi::engine
