// When a wait is due for a notice, for --barrier-timeout, or for its own timeout.
#pragma once

#include <algorithm>
#include <optional>

#include "libupmi/base/text.hpp"
#include "server/engine/actions.hpp"

namespace upmi::engine {

class WaitClock {
 public:
  enum class Due : std::uint8_t { nothing, notice, barrier_timeout, own_timeout };

  WaitClock(const Rules& rules, Time now)
      : since_(now), next_notice_(rules.notice_after), limit_(rules.barrier_timeout) {}

  void time_out_at(Time when) { expiry_ = std::min(expiry_, when); }
  // Whether its own timeout will end it before long.
  bool ends_soon(Time now) const { return expiry_ != never && Patience::of(expiry_ - now).polls; }

  // After barrier_timeout, only the wait's own timeout is due until restart().
  Due advance(Time now) {
    if (now >= expiry_) return Due::own_timeout;
    if (overdue_) return Due::nothing;
    overdue_ = limit_ && now >= since_ + *limit_;
    if (overdue_) return Due::barrier_timeout;
    if (!next_notice_ || now < since_ + *next_notice_) return Due::nothing;
    // A root that was held up gives one notice for all that it has missed.
    while (now >= since_ + *next_notice_)
      next_notice_ = std::max(2 * *next_notice_, Duration{1000});
    return Due::notice;
  }

  Time deadline() const {
    Time soonest = expiry_;
    for (const auto& wait : {next_notice_, limit_}) {
      if (wait && !overdue_) soonest = std::min(soonest, since_ + *wait);
    }
    return soonest;
  }

  Time since() const { return since_; }
  bool overdue() const { return overdue_; }
  void restart(Time since) {
    since_ = since;
    overdue_ = false;
  }

 private:
  Time since_;
  std::optional<Duration> next_notice_;
  std::optional<Duration> limit_;
  Time expiry_ = never;
  bool overdue_ = false;
};

// To a tenth of a second.
inline std::string describe_age(Duration age) {
  return format_duration(age - age % std::chrono::milliseconds{100});
}

inline Cause timed_out(std::string_view option, Duration limit, std::optional<BarrierId> barrier) {
  return {.kind = CauseKind::timeout,
          .status = timeout_status,
          .text = concat("timed out after ", format_duration(limit), " (", option, ')'),
          .barrier = std::move(barrier)};
}

}  // namespace upmi::engine
