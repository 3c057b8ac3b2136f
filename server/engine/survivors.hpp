// Ranks that run on after another has failed. They may be waiting for it where upmi cannot see, so
// the failure is announced, and --exit-timeout limits their time.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "libupmi/base/text.hpp"
#include "server/engine/actions.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {

class Survivors {
 public:
  Survivors(const Rules& rules, Outbox& outbox) : rules_(rules), outbox_(outbox) {}

  // For a failure that does not end the job.
  void outlive(const Cause& failure) {
    if (rules_.exit_timeout) end_at_ = std::min(end_at_, outbox_.now + limit());
    if (!rules_.notice_after || ++failures_ > limits::announced_failures + 1) return;
    const bool keeps_going = failure.kind == CauseKind::failed;
    if (failures_ > limits::announced_failures) {
      unsaid_.emplace_back("more ranks have failed, which are not announced");
    } else {
      unsaid_.push_back(concat(failure.text, "; the others ", outlook(keeps_going)));
    }
    if (keeps_going) return announce();
    announce_at_ = std::min(announce_at_, outbox_.now + limits::announcement_delay);
  }

  // Returns whether their time is up.
  bool advance() {
    if (outbox_.now >= end_at_) return true;
    if (outbox_.now >= announce_at_) announce();
    return false;
  }

  Time deadline() const { return std::min(announce_at_, end_at_); }
  Duration limit() const { return rules_.exit_timeout.value_or(Duration{}); }

 private:
  std::string outlook(bool keeps_going) const {
    if (!rules_.exit_timeout) {
      return keeps_going ? "go on (--keep-going)" : "go on, with no limit (see --exit-timeout)";
    }
    const Duration left = std::chrono::ceil<std::chrono::milliseconds>(end_at_ - outbox_.now);
    return concat("have ", format_duration(left), " to exit (--exit-timeout)");
  }

  void announce() {
    announce_at_ = never;
    for (std::string& line : std::exchange(unsaid_, {})) {
      outbox_.actions.emplace_back(Notice{std::move(line)});
    }
  }

  const Rules& rules_;
  Outbox& outbox_;
  int failures_ = 0;
  std::vector<std::string> unsaid_;
  Time announce_at_ = never;
  Time end_at_ = never;
};

}  // namespace upmi::engine
