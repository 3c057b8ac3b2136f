// Keeps --silence-timeout: asks the hosts, again and again, whether any rank has printed.
//
// The hosts only count bytes, so the limit costs nothing while output flows. The watch adds up the
// pauses between its checks, and not the time that has passed. So a job that a scheduler has
// suspended for a day has been silent for one pause.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "libupmi/base/text.hpp"
#include "server/engine/actions.hpp"

namespace upmi::engine {

// Owned by the Judge.
class SilenceWatch {
 public:
  SilenceWatch(const Job& job, Outbox& outbox)
      : limit_(job.spec.rules.silence_timeout.value_or(never)),
        outbox_(outbox),
        due_(job.spec.rules.silence_timeout ? job.elapsed + pause() : never) {}

  Time deadline() const { return due_; }

  void advance() {
    if (outbox_.now < due_) return;
    due_ = never;
    outbox_.down.emplace_back(CheckOutput{});
  }

  // Returns why the job is to end, if it is.
  std::optional<Cause> hear(const OutputChecked& checked) {
    if (limit_ == never) return std::nullopt;
    silent_for_ = checked.any_printed ? Duration{} : silent_for_ + pause();
    if (silent_for_ < limit_) {
      due_ = outbox_.now + pause();
      return std::nullopt;
    }
    return Cause{CauseKind::silence_timeout, timeout_status,
                 concat("no rank has printed anything for ", format_duration(limit_),
                        " (--silence-timeout)")};
  }

 private:
  Duration pause() const {
    return std::clamp<Duration>(limit_ / 10, std::chrono::milliseconds{1},
                                std::chrono::seconds{10});
  }

  Duration limit_;
  Outbox& outbox_;
  Time due_;
  Duration silent_for_{};
};

}  // namespace upmi::engine
