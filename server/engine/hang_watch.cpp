#include "server/engine/hang_watch.hpp"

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

Cause waited_too_long(const CallTimes::LongCall& call, Duration limit) {
  return {CauseKind::wait_timeout, timeout_status,
          concat(describe(call.rank), " on ", printable(call.host), " has been in one ",
                 printable(call.call), " for ", format_duration(limit), " (--wait-timeout)"),
          call.host, call.rank};
}

}  // namespace

HangWatch::HangWatch(const Job& job, StackQueries& queries, Outbox& outbox,
                     std::function<void(Cause)> end_job)
    : rules_(job.spec.rules), queries_(queries), outbox_(outbox), end_job_(std::move(end_job)) {
  if (!queries_.possible() || (!deadlock_limit() && !rules_.wait_timeout)) return;
  due_ = pause();
  witnesses_.add({0, 0});
  witnesses_.add({0, job.placement.size - 1});
}

std::optional<Duration> HangWatch::deadlock_limit() const {
  return least(rules_.deadlock_timeout, rules_.deadlock_notice_after);
}

Duration HangWatch::pause() const {
  const Duration limit = least(deadlock_limit(), rules_.wait_timeout).value_or(never);
  return std::clamp(limit / 6, shortest_pause, longest_pause);
}

void HangWatch::advance() {
  if (outbox_.now < due_) return;
  due_ = never;
  const bool of_all = suspicious_ || rules_.wait_timeout;
  StackQuery query{.timing = {{pause(), suspicious_}}, .passive = queries_.passive()};
  if (!of_all) query.view.ranks = witnesses_;
  queries_.begin(std::move(query), [this, of_all, began = outbox_.now](const StackReport& report) {
    hear(report, of_all, outbox_.now - began);
  });
}

void HangWatch::hear(const StackReport& report, bool of_all, Duration took) {
  const CallTimes& calls = report.calls;
  mention(calls.obstacle);
  Duration next = pause();
  // The others wait for as long as the user holds a rank in a debugger.
  if (calls.obstacle && calls.obstacle->is_chosen) debugged_at_ = outbox_.now;
  if (calls.longest && rules_.wait_timeout) {
    const Duration left =
        *rules_.wait_timeout - std::min(calls.longest->age, outbox_.now - debugged_at_);
    if (left <= Duration{}) return end_job_(waited_too_long(*calls.longest, *rules_.wait_timeout));
    next = std::min(next, left);
  }

  if (calls.at_work) {
    suspicious_ = false;
    if (of_all) witnesses_ = Members(*calls.at_work);
  } else if (!report.silent_hosts.empty() || !deadlock_limit()) {
    // Nothing can be concluded.
  } else if (suspicious_) {
    next = std::min(next, weigh_deadlock(calls, took));
  } else if (!calls.any_unconfirmed) {
    suspicious_ = true;
    next = {};
  }

  if (deadlock_limit() || rules_.wait_timeout) {
    due_ = outbox_.now + std::max(next, shortest_pause);
  } else {
    // The hosts may let go of their ranks.
    queries_.begin({.view = {Members{}}, .timing = StackQuery::Timing{}},
                   [](const StackReport&) {});
  }
}

Duration HangWatch::weigh_deadlock(const CallTimes& calls, Duration took) {
  if (!calls.still_for) return pause();
  if (calls.any_unconfirmed) return pause() / 10;
  // The hosts sampled at different moments. For this long, all ranks were still at once.
  const Duration still = *calls.still_for - took;
  const auto needed = [&](Duration limit) {
    return calls.any_awaits_peer ? limit : std::max(limit, least_limit_without_peers);
  };
  if (rules_.deadlock_timeout && still >= needed(*rules_.deadlock_timeout)) {
    end_job_({CauseKind::deadlock, timeout_status,
              deadlock_text(needed(*rules_.deadlock_timeout)) + " (--deadlock-timeout)"});
  } else if (rules_.deadlock_notice_after && still >= needed(*rules_.deadlock_notice_after)) {
    queries_.announce({deadlock_text(needed(*rules_.deadlock_notice_after))});
    rules_.deadlock_notice_after.reset();
  }
  return needed(deadlock_limit().value_or(Duration{})) - still + took;
}

// A rank that is just exiting can seem out of reach, so an obstacle must outlast a query. A user
// who set no limit does not hear of it: many kernels deny what a passive query needs.
void HangWatch::mention(const std::optional<CallTimes::Obstacle>& obstacle) {
  if (!obstacle || queries_.passive()) return hindered_since_.reset();
  if (!hindered_since_) hindered_since_ = outbox_.now;
  if (obstacle_mentioned_ || outbox_.now - *hindered_since_ < 2 * pause()) return;
  obstacle_mentioned_ = true;
  const std::string_view option = rules_.deadlock_timeout ? "--deadlock-timeout" : "--wait-timeout";
  outbox_.actions.emplace_back(
      Notice{concat("cannot tell whether the ranks' MPI calls return, so ", option,
                    " may not end the job: ", printable(obstacle->text))});
}

}  // namespace upmi::engine
