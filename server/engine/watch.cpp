#include "server/engine/watch.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"

namespace upmi::engine {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_pause = 50ms;
constexpr Duration longest_pause = 10s;
// A job whose ranks all wait in MPI_Finalize or in PMI may only be waiting for a slow launcher.
constexpr Duration least_limit_without_peers = 1min;

std::string deadlock_text(Duration limit) {
  return "deadlock: every rank has been in one MPI call for " + format_duration(limit);
}

Cause waited_too_long(const Findings::LongCall& call, Duration limit) {
  return {CauseKind::wait_timeout, timeout_status,
          concat(describe(call.rank), " on ", printable(call.host), " has been in one ",
                 printable(call.call), " for ", format_duration(limit), " (--wait-timeout)"),
          call.host, call.rank};
}

}  // namespace

Watch::Watch(const Job& job, Looks& looks, Outbox& outbox, std::function<void(Cause)> end_job)
    : rules_(job.spec.rules), looks_(looks), outbox_(outbox), end_job_(std::move(end_job)) {
  if (!looks_.possible() || (!deadlock_limit() && !rules_.wait_timeout)) return;
  due_ = pause();
  witnesses_.add({0, 0});
  witnesses_.add({0, job.placement.size - 1});
}

std::optional<Duration> Watch::deadlock_limit() const {
  return least(rules_.deadlock_timeout, rules_.deadlock_notice_after);
}

Duration Watch::pause() const {
  const Duration limit = least(deadlock_limit(), rules_.wait_timeout).value_or(never);
  return std::clamp(limit / 6, shortest_pause, longest_pause);
}

void Watch::advance() {
  if (outbox_.now < due_) return;
  due_ = never;
  const bool of_all = suspicious_ || rules_.wait_timeout;
  Look look{.timing = {{pause(), suspicious_}}, .passive = looks_.passive()};
  if (!of_all) look.view.ranks = witnesses_;
  looks_.begin(std::move(look), [this, of_all, began = outbox_.now](const Sighting& sighting) {
    hear(sighting, of_all, outbox_.now - began);
  });
}

void Watch::hear(const Sighting& sighting, bool of_all, Duration took) {
  const Findings& findings = sighting.findings;
  mention(findings.obstacle);
  Duration next = pause();
  // The others wait for as long as the user holds a rank in a debugger.
  if (findings.obstacle && findings.obstacle->is_chosen) debugged_at_ = outbox_.now;
  if (findings.longest && rules_.wait_timeout) {
    const Duration left =
        *rules_.wait_timeout - std::min(findings.longest->age, outbox_.now - debugged_at_);
    if (left <= Duration{})
      return end_job_(waited_too_long(*findings.longest, *rules_.wait_timeout));
    next = std::min(next, left);
  }

  if (findings.at_work) {
    suspicious_ = false;
    if (of_all) witnesses_ = Members(*findings.at_work);
  } else if (!sighting.silent_hosts.empty() || !deadlock_limit()) {
    // Nothing can be concluded.
  } else if (suspicious_) {
    next = std::min(next, weigh_deadlock(findings, took));
  } else if (!findings.any_unconfirmed) {
    suspicious_ = true;
    next = {};
  }

  if (deadlock_limit() || rules_.wait_timeout) {
    due_ = outbox_.now + std::max(next, shortest_pause);
  } else {
    // The hosts may let go of their ranks.
    looks_.begin({.view = {Members{}}, .timing = Look::Timing{}}, [](const Sighting&) {});
  }
}

Duration Watch::weigh_deadlock(const Findings& findings, Duration took) {
  if (!findings.still_for) return pause();
  if (findings.any_unconfirmed) return pause() / 10;
  // The hosts looked at different moments. For this long, all ranks were still at once.
  const Duration still = *findings.still_for - took;
  const auto needed = [&](Duration limit) {
    return findings.any_awaits_peer ? limit : std::max(limit, least_limit_without_peers);
  };
  if (rules_.deadlock_timeout && still >= needed(*rules_.deadlock_timeout)) {
    end_job_({CauseKind::deadlock, timeout_status,
              deadlock_text(needed(*rules_.deadlock_timeout)) + " (--deadlock-timeout)"});
  } else if (rules_.deadlock_notice_after && still >= needed(*rules_.deadlock_notice_after)) {
    looks_.announce({deadlock_text(needed(*rules_.deadlock_notice_after))});
    rules_.deadlock_notice_after.reset();
  }
  return needed(deadlock_limit().value_or(Duration{})) - still + took;
}

// A rank that is just exiting can seem out of reach, so an obstacle must outlast a look. A user
// who set no limit does not hear of it: many kernels deny what a passive look needs.
void Watch::mention(const std::optional<Findings::Obstacle>& obstacle) {
  if (!obstacle || looks_.passive()) return hindered_since_.reset();
  if (!hindered_since_) hindered_since_ = outbox_.now;
  if (obstacle_mentioned_ || outbox_.now - *hindered_since_ < 2 * pause()) return;
  obstacle_mentioned_ = true;
  const std::string_view option = rules_.deadlock_timeout ? "--deadlock-timeout" : "--wait-timeout";
  outbox_.actions.emplace_back(
      Notice{concat("cannot tell whether the ranks' MPI calls return, so ", option,
                    " may not end the job: ", printable(obstacle->text))});
}

}  // namespace upmi::engine
