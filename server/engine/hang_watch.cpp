#include "server/engine/hang_watch.hpp"

#include <algorithm>
#include <utility>

#include "libupmi/base/text.hpp"

namespace upmi::engine {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_pause = 50ms;
constexpr Duration longest_pause = 10s;
// A job whose ranks all wait in MPI_Finalize or in PMI may only be waiting for a slow launcher.
constexpr Duration least_limit_without_peers = 1min;

std::string deadlock_text(const CallTimes& calls, Duration limit) {
  return concat("deadlock: every rank has been in one ", calls.any_in_torch ? "" : "MPI ",
                "call for ", format_duration(limit));
}

std::string_view limit_options(bool deadlock, bool wait) {
  if (deadlock && wait) return "--deadlock-timeout and --wait-timeout";
  return deadlock ? "--deadlock-timeout" : "--wait-timeout";
}

// Only about a limit that an option has set. Empty if there is nothing to say.
std::string why_useless(const JobSpec& spec) {
  const Rules& rules = spec.rules;
  if (!rules.asks_deadlock_timeout && !rules.asks_wait_timeout) return {};
  if (!spec.programs.empty() && std::ranges::all_of(spec.programs, &Program::is_solitary)) {
    return concat(
        limit_options(rules.asks_deadlock_timeout, rules.asks_wait_timeout),
        " cannot end this job: ", quote(spec.programs.front().argv.at(0)),
        " uses neither MPI, PMI nor torch.distributed; use --silence-timeout or --timeout");
  }
  if (rules.asks_deadlock_timeout && spec.pmi == PmiOffer::none && !spec.torch) {
    return "--deadlock-timeout cannot end this job: with --pmi=none its ranks are separate jobs; "
           "use --silence-timeout or --timeout";
  }
  return {};
}

// Otherwise a site's variable has set the limits, for a job that they may not concern. That job
// hears of an obstacle only once a rank is found to use MPI, PMI or PyTorch.
bool is_concerned_by_limits(const JobSpec& spec) {
  const Rules& rules = spec.rules;
  if (rules.asks_deadlock_timeout || rules.asks_wait_timeout) return true;
  return (rules.deadlock_timeout || rules.wait_timeout) &&
         (spec.torch || std::ranges::any_of(spec.programs, &Program::links_mpi));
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
    : rules_(job.spec.rules),
      is_torch_job_(job.spec.torch),
      queries_(queries),
      outbox_(outbox),
      end_job_(std::move(end_job)) {
  if (!queries_.possible() || (!deadlock_limit() && !rules_.wait_timeout)) return;
  // A restart has the same programs, but may have other hosts.
  if (job.restart_count == 0) why_useless_ = why_useless(job.spec);
  must_check_job_ = is_concerned_by_limits(job.spec);
  due_ = must_check_job_ ? shortest_pause : pause();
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

StackQuery::Timing HangWatch::timing() const {
  const bool has_wait_limit = rules_.wait_timeout.has_value();
  return {.pause = pause(),
          .thorough = suspicious_,
          .samples_torch = is_torch_job_ || has_wait_limit || rules_.asks_deadlock_timeout,
          .times_torch_calls = has_wait_limit,
          .is_torch_job = is_torch_job_};
}

void HangWatch::check_job() {
  must_check_job_ = false;
  due_ = outbox_.now + pause();
  if (!why_useless_.empty()) outbox_.actions.emplace_back(Notice{why_useless_});
  queries_.begin({.view = {Members{}}, .timing = {{.checks_hosts = true}}},
                 [this](const StackReport& report) {
                   if (report.calls.obstacle) warn_of(*report.calls.obstacle);
                 });
}

void HangWatch::advance() {
  if (outbox_.now < due_) return;
  if (must_check_job_) return check_job();
  due_ = never;
  const bool of_all = suspicious_ || rules_.wait_timeout;
  StackQuery query{.timing = timing(), .passive = queries_.passive()};
  if (!of_all) query.view.ranks = witnesses_;
  queries_.begin(std::move(query), [this, of_all, began = outbox_.now](const StackReport& report) {
    hear(report, of_all, outbox_.now - began);
  });
}

void HangWatch::hear(const StackReport& report, bool of_all, Duration took) {
  const CallTimes& calls = report.calls;
  mention(calls.obstacle);
  warn_of_torch(calls.torch_doubt);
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
              deadlock_text(calls, needed(*rules_.deadlock_timeout)) + " (--deadlock-timeout)"});
  } else if (rules_.deadlock_notice_after && still >= needed(*rules_.deadlock_notice_after)) {
    std::string text = deadlock_text(calls, needed(*rules_.deadlock_notice_after));
    if (!rules_.deadlock_timeout) text += "; the job keeps running, so end it with Ctrl-C or kill";
    queries_.announce({std::move(text)});
    rules_.deadlock_notice_after.reset();
  }
  return needed(deadlock_limit().value_or(Duration{})) - still + took;
}

// A rank that is just exiting can seem out of reach, so an obstacle must outlast a query. A user
// who set no limit does not hear of it: many kernels deny what a passive query needs.
void HangWatch::mention(const std::optional<CallTimes::Obstacle>& obstacle) {
  if (!obstacle || queries_.passive()) return hindered_since_.reset();
  if (!hindered_since_) hindered_since_ = outbox_.now;
  if (outbox_.now - *hindered_since_ >= 2 * pause()) warn_of(*obstacle);
}

void HangWatch::warn_of(const CallTimes::Obstacle& obstacle) {
  if (std::exchange(obstacle_mentioned_, true)) return;
  outbox_.actions.emplace_back(Notice{
      concat("cannot tell whether the ranks' calls return, so ",
             limit_options(rules_.deadlock_timeout.has_value(), rules_.wait_timeout.has_value()),
             " may not end the job: ", printable(obstacle.text))});
}

void HangWatch::warn_of_torch(const std::string& doubt) {
  if (doubt.empty() || !rules_.asks_deadlock_timeout || std::exchange(torch_doubt_mentioned_, true))
    return;
  outbox_.actions.emplace_back(
      Notice{"--deadlock-timeout cannot end a hang in torch.distributed: " + printable(doubt)});
}

}  // namespace upmi::engine
